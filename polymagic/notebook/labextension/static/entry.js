// A federated module, written by hand so that nothing has to be built. JupyterLab calls `init` with its own
// packages, and then `get` for the plugins.
(() => {
  const here = document.currentScript.src;
  let packages;
  const shared = async (name) => (await Object.values(packages[name])[0].get())();

  (window._JUPYTERLAB ??= {}).polymagic = {
    init: (scope) => void (packages = scope),
    async get() {
      const files = await Promise.all(["modes.js", "stills.js"].map((name) => import(new URL(name, here))));
      const plugins = await Promise.all(files.map((file) => file.default(shared)));
      return () => ({ __esModule: true, default: plugins });
    },
  };
})();
