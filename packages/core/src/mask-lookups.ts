// Finds the tables in which a mask's function looks values up. They are outside its code, and made-up values miss their
// entries, so nothing else would show that one has changed.
import type * as Inspector from 'node:inspector';
import { createRequire } from 'node:module';
import type * as Vm from 'node:vm';
import { PipelineError } from './errors.js';

type Scope = Readonly<Record<string, unknown>>;

/** How many calls deep the function's helpers are followed. */
const MAX_DEPTH = 2;
const HANDOVER = 'millrace.maskScopes';

const PATH = /(?<![\w$.]|new\s)[A-Za-z_$][\w$]*(?:\??\.[A-Za-z_$][\w$]*)*/g;
const WRITING_METHODS = new Set(['set', 'add', 'push', 'unshift', 'delete', 'clear', 'splice']);
/** What follows the name of a table whose entry is given a value. */
const ASSIGNMENT = /^\s*(?:\[[^\]]*\])?\s*(?:\+\+|--|(?:[-+]|\?\?|\|\|)?=(?![=>]))/;

function hiddenScopesError(): PipelineError {
  return new PipelineError(
    'INVALID_OPTION',
    'This runtime does not show what a function reads, so a change to a mask could go unnoticed. ' +
      'Wrap each function in "mask" as versioned(1, mask), and raise the number whenever its results change.',
  );
}

/** Gives the variables that a function can see, innermost first. Only the inspector shows them. It opens no port. */
function readScopes(inspected: unknown): Scope[] {
  const require = createRequire(import.meta.url);
  const session = new (require('node:inspector') as typeof Inspector).Session();
  // The inspector evaluates in the main context, which under a test runner may not be ours.
  const main = (require('node:vm') as typeof Vm).runInThisContext('globalThis') as Record<symbol, unknown>;
  const handover = { inspected, scopes: [] as Scope[] };
  const shared = `globalThis[Symbol.for('${HANDOVER}')]`;
  main[Symbol.for(HANDOVER)] = handover;
  session.connect();
  try {
    // A session on its own thread is answered before `post` returns.
    let objectId: string | undefined;
    session.post('Runtime.evaluate', { expression: `${shared}.inspected` }, (error, reply) => {
      if (!error) objectId = reply.result.objectId;
    });
    if (objectId === undefined) throw hiddenScopesError();
    session.post('Runtime.getProperties', { objectId, ownProperties: true }, (_, reply?: object) => {
      const { internalProperties } = reply as Inspector.Runtime.GetPropertiesReturnType;
      objectId = internalProperties?.find(({ name }) => name === '[[Scopes]]')?.value?.objectId;
    });
    const functionDeclaration = `function () { ${shared}.scopes = Array.from(this, (scope) => scope.object); }`;
    if (objectId) session.post('Runtime.callFunctionOn', { objectId, functionDeclaration });
    // The last is the global scope.
    return handover.scopes.slice(0, -1);
  } finally {
    session.disconnect();
    delete main[Symbol.for(HANDOVER)];
  }
}

const isObject = (value: unknown): value is Record<string, unknown> => typeof value === 'object' && value !== null;

/** Follows a path such as `rules.regions.get` through own members. Gives where it ends, and the first name left over. */
function resolvePath(path: string, scopes: readonly Scope[]): { value: unknown; member: string | undefined } {
  const names = path.split(/\??\./);
  let value: unknown = scopes.find((scope) => Object.hasOwn(scope, names[0] ?? ''));
  for (const name of names) {
    if (!isObject(value) || !Object.hasOwn(value, name)) return { value, member: name };
    value = value[name];
  }
  return { value, member: undefined };
}

/** Lists the objects that a function or its helpers read, bar those that they also write, such as a cache. */
export function listLookupTables(mask: unknown): object[] {
  const [read, written] = [new Set<object>(), new Set<object>()];
  const visited = new Set<unknown>();
  function visit(code: unknown, depth: number): void {
    if (visited.has(code) || depth > MAX_DEPTH) return;
    visited.add(code);
    const text = String(code);
    const scopes = readScopes(code);
    for (const { 0: path, index } of text.matchAll(PATH)) {
      const { value, member = '' } = resolvePath(path, scopes);
      if (typeof value === 'function') visit(value, depth + 1);
      if (!isObject(value)) continue;
      const isWritten = WRITING_METHODS.has(member) || ASSIGNMENT.test(text.slice(index + path.length));
      (isWritten ? written : read).add(value);
    }
  }
  visit(mask, 0);
  return [...read].filter((table) => !written.has(table));
}

/** Prints a table's entries, whatever their order. An instance of a class is left out: its fields are its own affair. */
export function printTable(value: unknown, parents: readonly unknown[] = []): string {
  if (typeof value === 'function' || parents.includes(value)) return '';
  if (!isObject(value)) return typeof value === 'string' ? JSON.stringify(value) : String(value as number);
  const printAll = (items: Iterable<unknown>): string[] =>
    [...items].map((item) => printTable(item, [...parents, value]));
  if (Array.isArray(value)) return `[${printAll(value).join()}]`;
  if (value instanceof Map || value instanceof Set) return `{${printAll(value).sort().join()}}`;
  if (value instanceof RegExp) return String(value);
  const prototype: unknown = Object.getPrototypeOf(value);
  const isPlain = prototype === null || Object.getPrototypeOf(prototype) === null;
  return isPlain ? `{${printAll(Object.entries(value)).sort().join()}}` : '';
}
