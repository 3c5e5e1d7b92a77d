// Builds the objects of one shape. V8 makes an object many times faster from a literal than key by key, so each shape
// gets a function of its own.
import type { Getter } from './scalars.js';

type ObjectGetter = (row: number) => Record<string, unknown>;
type GetterFactory = (members: readonly Getter[]) => ObjectGetter;

/** V8 keeps a literal with more keys as a hash table, which is slower to make and to read than a copy of a blank. */
const MAX_LITERAL_KEYS = 127;
const MAX_SHAPES = 256;

const factories = new Map<string, GetterFactory>();

/** A key reaches the code only as a JSON string. Written plainly, `__proto__` would set the prototype. */
const toPropertyName = (key: string): string => (key === '__proto__' ? '["__proto__"]' : JSON.stringify(key));

function compileLiteral(keys: readonly string[]): GetterFactory {
  const names = keys.map((_, index) => `get${index}`);
  const properties = keys.map((key, index) => `${toPropertyName(key)}: get${index}(row)`);
  // oxlint-disable-next-line typescript/no-implied-eval
  return new Function(`[${names.join()}]`, `return (row) => ({ ${properties.join()} });`) as GetterFactory;
}

function copyBlank(keys: readonly string[]): GetterFactory {
  // Every key is already an own property of the copy, so assigning to `__proto__` sets a value like any other.
  const blank: Record<string, unknown> = Object.fromEntries(keys.map((key) => [key, null]));
  return (members) => (row) => {
    const object = { ...blank };
    for (let index = 0; index < keys.length; index++) object[keys[index]!] = members[index]!(row);
    return object;
  };
}

/** Makes a function that gives a row as a plain object, with each key's value from its getter. */
export function objectGetter(keys: readonly string[], members: readonly Getter[]): ObjectGetter {
  const shape = JSON.stringify(keys);
  let factory = factories.get(shape);
  if (!factory) {
    if (factories.size >= MAX_SHAPES) factories.clear();
    factory = keys.length <= MAX_LITERAL_KEYS ? compileLiteral(keys) : copyBlank(keys);
    factories.set(shape, factory);
  }
  return factory(members);
}
