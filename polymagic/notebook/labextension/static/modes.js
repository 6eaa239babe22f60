// Edits a cell of C, CUDA C, LLVM IR or MLIR in its own language, in a notebook that is otherwise Python.

const C = "text/x-polymagic-c";
const TYPES = { c: C, cuda: C, llvm: "text/x-polymagic-llvm", mlir: "text/x-polymagic-mlir", python: null, isl: null };
const MAGIC = /^\s*(?:(?:\/\/|[#;]).*\n\s*)*%%polyacc(?!\S)(.*)\n?/;
// A cell may be half typed, so a line's first words decide.
const OPENINGS = {
  python: /^[ \t]*(def \w|for [\w, ()]+ in |import \w|from \w|@\w+[.(\n])/m,
  llvm: /^[ \t]*(; *)?(define .*@|declare .*@|target (triple|datalayout)|ModuleID|source_filename)/m,
  mlir: /^[ \t]*(\/\/ *)?("?(func|gpu)\.(func|module)|module\b.*\{|#\w+ = (affine_|#))/m,
  c: /^[ \t]*(\/[/*]|#(include|define|pragma)\b|(for ?\([^:\n]*[;=]|while ?\([^:\n]*[;{]|do ?\{)|(void|char|short|int|long|float|double|unsigned|static|const|struct|typedef|extern|__global__|__device__|\w+_t) [ *]*[\w"])/m,
};

// The type of a cell's text, or null for Python. With no magic line, the first line must be foreign.
function typeOf(text) {
  const magic = MAGIC.exec(text);
  const body = magic ? text.slice(magic[0].length) : text.trimStart();
  const named = magic?.[1].split(/\s+/).find((word) => Object.hasOwn(TYPES, word));
  const guess = (some) => Object.keys(OPENINGS).find((name) => OPENINGS[name].test(some));
  const found = guess(body);
  if (named) return named === "cuda" && found === "python" ? null : TYPES[named];
  return magic || guess(body.split("\n", 1)[0]) ? (TYPES[found] ?? null) : null;
}

const words = (text) => new RegExp(`^(${text.replaceAll(" ", "|")})\\b(?!\\.)`);
const IR = [
  ["variableName", /^%[\w.$-]+/],
  ["propertyName", /^[@#!^][\w.$-]+/],
  ["builtin", words("[suif]+\\d+ bf16 index ptr void half float double label memref tensor vector")],
  ["labelName", /^[\w.]+:(?=\s*(;|$))/],
  ["keyword", /^[a-z_][\w.]*/i],
];
// Each language's comment, and the colours of its words.
const GRAMMARS = {
  c: ["//", [
    ["meta", /^#\s*(include.*|\w+)/],
    ["string", /^'(\\.|[^'\\])'/],
    ["keyword", words("for while do if else switch case default break continue return goto sizeof static const extern inline restrict volatile struct union enum typedef __\\w+__")],
    ["builtin", words("void bool char short int long float double signed unsigned \\w+_t")],
    ["variableName", /^[a-z_$][\w$]*/i],
  ]],
  llvm: [";", IR],
  mlir: ["//", IR],
};

// Follows the nesting by one token. `head` is the column of a `for` or the like that still lacks its body,
// and each of the `blocks` has the columns of the line that opened it and of its first statement.
function nest(state, text, column) {
  const block = state.blocks.at(-1);
  if (block && state.head === null && text !== "}" && !/^\^|:$|^#/.test(text)) block.inner ??= column;
  if ("()".includes(text)) state.brackets = Math.max(0, state.brackets + (text === "(" ? 1 : -1));
  if (/^(for|while|do|if|else)$/.test(text)) state.head = column;
  if (text === "{") state.blocks.push({ outer: state.head ?? column });
  if (text === "}") state.blocks.pop();
  if ("{}".includes(text) || (text === ";" && !state.brackets)) state.head = null;
}

// JupyterLab has no mode for either IR, and its parser of C loses its way in a function that is half typed.
function parser(name) {
  const [comment, own] = GRAMMARS[name];
  const tokens = [
    ["meta", /^%%polyacc.*/],
    ["comment", new RegExp(`^${comment}.*`)],
    ["string", /^"(\\.|[^"\\])*"?/],
    ["number", /^\d[\d.]*(e[-+]?\d+)?/],
    ...own,
  ];
  return {
    name,
    startState: () => ({ blocks: [], head: null, brackets: 0, inComment: false }),
    copyState: structuredClone.bind(window),
    token(stream, state) {
      if (stream.eatSpace()) return null;
      if (state.inComment || (name === "c" && stream.match("/*"))) {
        state.inComment = !stream.match(/^.*?\*\//);
        if (state.inComment) stream.skipToEnd();
        return "comment";
      }
      const [kind] = tokens.find(([, pattern]) => stream.match(pattern)) ?? [null, stream.next()];
      if (kind !== "comment") nest(state, stream.current(), stream.indentation());
      return kind;
    },
    indent({ blocks, head }, after, { unit }) {
      const block = blocks.at(-1);
      if (head !== null) return head + (after.startsWith("{") ? 0 : unit);
      if (!block) return 0;
      return /^(\}|\^|[\w.]+:$)/.test(after) ? block.outer : (block.inner ?? block.outer + unit);
    },
    languageData: { commentTokens: { line: comment }, indentOnInput: /^\s*([{}]|[\w.]+:)$/ },
  };
}

function follow(cell) {
  if (cell.type !== "code") return;
  // The notebook sets each cell's type whenever its kernel names a language.
  let [usual, chosen] = [cell.mimeType, null];
  const choose = () => {
    chosen = usual.includes("python") ? typeOf(cell.sharedModel.getSource()) : null;
    cell.mimeType = chosen ?? usual;
  };
  cell.mimeTypeChanged.connect((_, { newValue }) => {
    if (newValue === (chosen ?? usual)) return;
    usual = newValue;
    choose();
  });
  cell.sharedModel.changed.connect((_, change) => change.sourceChange && choose());
  choose();
}

export default async function (shared) {
  const { INotebookTracker } = await shared("@jupyterlab/notebook");
  const { IEditorLanguageRegistry } = await shared("@jupyterlab/codemirror");
  const { LanguageSupport, StreamLanguage } = await shared("@codemirror/language");
  const activate = (app, notebooks, languages) => {
    for (const name of Object.keys(GRAMMARS)) {
      const load = async () => new LanguageSupport(StreamLanguage.define(parser(name)));
      languages.addLanguage({ name: `polymagic ${name}`, mime: TYPES[name], load });
    }
    notebooks.widgetAdded.connect((_, { model }) => {
      // A new cell gets the notebook's type first.
      model.cells.changed.connect((_, { newValues }) => queueMicrotask(() => newValues.forEach(follow)));
      [...model.cells].forEach(follow);
    });
  };
  return { id: "polymagic:modes", autoStart: true, requires: [INotebookTracker, IEditorLanguageRegistry], activate };
}
