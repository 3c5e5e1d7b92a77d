// Finds out from a function's text which keys of a row it reads. A filter that is known to do nothing else with its row
// can be shown just those keys, while the other columns stay inside DuckDB. Any doubt gives `undefined`, and whole rows.

const NAME = String.raw`[\p{ID_Continue}$]+`;

/** `row =>` or `(row) =>`, and the body. */
const TAKES_ROW = new RegExp(String.raw`^\(?\s*(${NAME})\s*\)?\s*=>([^]*)$`, 'u');

/** `({ status, total: sum }) =>`. Such a function never has the row itself. */
const TAKES_KEYS = /^\(\s*\{([^}]*)\}\s*\)\s*=>/;
const KEY_BINDING = new RegExp(String.raw`^\s*(${NAME})\s*(?::\s*${NAME}\s*)?$`, 'u');

/** `.status`, `?.status` or `['Order ID']`, at the start of the text that follows the row's name. */
const KEY_ACCESS = new RegExp(String.raw`^(?:\??\.(${NAME})|\[(?:"([^"\\]*)"|'([^'\\]*)')\])`, 'u');

/** The uses of `=` that change no row. */
const HARMLESS_EQUALS = new RegExp(String.raw`[=!]==?|[<>]=|=>|\b(?:const|let) ${NAME} ?=`, 'gu');

/** What could change a key without a plain `=`, or reach the row without spelling its name. */
const UNCLEAR = /\+\+|--|<<|>>|\\u|\b(?:delete|for|eval)\b/;

function findBoundKeys(bindings: string): string[] | undefined {
  const keys = bindings.split(',').map((binding) => KEY_BINDING.exec(binding)?.[1]);
  // In a binding, `0x10` would stand for the key `16`.
  return keys.every((key): key is string => key !== undefined && !/^\d/.test(key)) ? keys : undefined;
}

function findAccessedKeys(row: string, body: string): string[] | undefined {
  if (UNCLEAR.test(body) || body.replace(HARMLESS_EQUALS, '').includes('=')) return undefined;
  const keys: string[] = [];
  for (const { 0: name, index } of body.matchAll(new RegExp(NAME, 'gu'))) {
    if (name !== row) continue;
    const [, ...spellings] = KEY_ACCESS.exec(body.slice(index + name.length)) ?? [];
    const key = spellings.find((spelling) => spelling !== undefined);
    if (key === undefined) return undefined;
    keys.push(key);
  }
  return keys;
}

/** Gives the keys that an arrow function reads of its one parameter, if it reads some and has no other use for it. */
export function findReadKeys(rowFunction: (row: unknown) => unknown): string[] | undefined {
  const text = Function.prototype.toString.call(rowFunction);
  const [, bindings] = TAKES_KEYS.exec(text) ?? [];
  const [, row = '', body = ''] = TAKES_ROW.exec(text) ?? [];
  const keys = bindings === undefined ? findAccessedKeys(row, body) : findBoundKeys(bindings);
  // A method such as `hasOwnProperty` is given the whole row.
  const isUsable = keys !== undefined && keys.length > 0 && !keys.some((key) => key in Object.prototype);
  return isUsable ? [...new Set(keys)] : undefined;
}
