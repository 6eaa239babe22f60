// An explorer needs the kernel that made it. Once that is gone, its output becomes its picture, with a note.

const WIDGET = "application/vnd.jupyter.widget-view+json";
const NOTE = "This picture is not live. Run the cell again for the explorer.";

function* explorers(model) {
  for (const { outputs } of model.cells) {
    for (let index = 0; index < (outputs?.length ?? 0); index++) {
      const { data, metadata } = outputs.get(index);
      if (metadata.polymagic === "explorer" && data[WIDGET]) yield { outputs, index, id: data[WIDGET].model_id };
    }
  }
}

function freeze(model, isGone) {
  const wasDirty = model.dirty;
  for (const { outputs, index, id } of [...explorers(model)]) {
    if (!isGone(id)) continue;
    const output = outputs.get(index).toJSON();
    const source = `data:image/png;base64,${output.data["image/png"].trim()}`;
    // Its text would shrink with it, so where it has no room it scrolls.
    const picture = `<div style="overflow-x: auto"><img alt="the explorer's picture" style="max-width: none" src="${source}"></div>`;
    const data = { "text/plain": output.data["text/plain"], "text/html": `<p><em>${NOTE}</em></p>${picture}` };
    outputs.set(index, { ...output, data });
  }
  model.dirty = wasDirty;
}

async function watch({ model, context, sessionContext }) {
  // Only the explorers that were there before the question can be judged by its answer.
  const ask = async () => {
    const gone = new Set([...explorers(model)].map(({ id }) => id));
    if (!gone.size) return;
    const reply = await sessionContext.session?.kernel?.requestCommInfo({}).catch(() => null);
    for (const id of Object.keys(reply?.content.comms ?? {})) gone.delete(id);
    freeze(model, (id) => gone.has(id));
  };
  await Promise.all([context.ready, sessionContext.ready]);
  sessionContext.kernelChanged.connect(ask);
  sessionContext.statusChanged.connect((_, status) => /restarting|dead/.test(status) && freeze(model, () => true));
  await ask();
}

export default async function (shared) {
  const { INotebookTracker } = await shared("@jupyterlab/notebook");
  const activate = (app, notebooks) => void notebooks.widgetAdded.connect((_, panel) => watch(panel));
  return { id: "polymagic:stills", autoStart: true, requires: [INotebookTracker], activate };
}
