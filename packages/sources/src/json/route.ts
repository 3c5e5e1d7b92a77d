import { PipelineError, suggest } from '@millrace/core';

/** Keys remembered for an error message. */
const MOST_KEYS = 50;

const KINDS: Readonly<Record<string, string>> = {
  '{': 'an object',
  '[': 'an array',
  '"': 'a string',
  t: 'a boolean',
  f: 'a boolean',
  n: 'null',
};

/** An object on the way to the rows. */
interface Stop {
  readonly depth: number;
  /** Its dotted path with a closing dot, or nothing for the document itself. */
  readonly prefix: string;
  readonly keys: string[];
}

/** Follows a document's outer keys and values to the array at `path`, and says which values are rows. */
export class Route {
  private readonly stops: Stop[] = [];
  private furthest: Stop | undefined;
  /** The dotted path of the value that comes next, if its object is on the way. */
  private next: string | undefined;
  /** A value on the way that is not an object, in words. */
  private deadEnd: string | undefined;
  private rowDepth = -1;
  private isFound = false;

  constructor(
    private readonly file: string,
    private readonly path: string | undefined,
  ) {}

  /** The deepest level that can hold a row. */
  get depth(): number {
    return this.path === undefined ? 1 : this.path.split('.').length + 1;
  }

  wantsKey(depth: number): boolean {
    return this.stops.at(-1)?.depth === depth - 1;
  }

  key(key: string): void {
    const { prefix, keys } = this.stops.at(-1)!;
    // Paths are compared whole, so a key may hold dots of its own.
    this.next = prefix + key;
    if (keys.length < MOST_KEYS) keys.push(key);
  }

  /** Takes the start of a value, by its first character, and tells whether it is a row. */
  enter(depth: number, opener: string): boolean {
    if (depth === this.rowDepth) return true;
    const name = this.next;
    this.next = undefined;
    if (depth > 0 && name === undefined) return false;
    const kind = KINDS[opener] ?? 'a number';
    if (name === this.path) return this.arrive(depth, opener, kind);
    const prefix = name === undefined ? '' : `${name}.`;
    const isOnTheWay = this.path?.startsWith(prefix);
    if (isOnTheWay && opener !== '{') this.deadEnd = `${name === undefined ? 'the file' : `"${name}"`} is ${kind}`;
    else if (isOnTheWay) this.stops.push((this.furthest = { depth, prefix, keys: [] }));
    return false;
  }

  leave(depth: number): void {
    if (depth < this.rowDepth) this.rowDepth = -1;
    if (this.stops.at(-1)?.depth === depth) this.stops.pop();
  }

  /** Fails unless the rows were found. */
  finish(): void {
    if (this.isFound) return;
    const { prefix = '', keys = [] } = this.furthest ?? {};
    const owner = prefix === '' ? 'the top level' : `"${prefix.slice(0, -1)}"`;
    const hint = suggest(this.path!.slice(prefix.length).split('.')[0]!, keys);
    const listed =
      keys.length === 0
        ? 'has no keys.'
        : `has the keys ${keys.map((key) => JSON.stringify(key)).join(', ')}${keys.length === MOST_KEYS ? ' and more' : ''}.`;
    const found = this.deadEnd
      ? `${this.deadEnd}, not an object.`
      : `${owner} ${listed}${hint.startsWith('Did') ? ` ${hint}` : ''}`;
    throw this.refusal(
      `there is nothing at "${this.path}": ${found} Set "path" to the keys that lead to the array, or leave it out if the file is the array.`,
    );
  }

  private arrive(depth: number, opener: string, kind: string): boolean {
    if (this.isFound) throw this.refusal(`"${this.path}" occurs twice, so it is not clear which to read. Remove one.`);
    this.isFound = true;
    if (opener === '[') this.rowDepth = depth + 1;
    else if (depth === 0 && opener === '{') return true;
    else if (depth === 0) throw this.refusal(`the file is ${kind}, but readJson() needs an array or an object.`);
    // Many programs write an empty list as null.
    else if (opener !== 'n')
      throw this.refusal(`"${this.path}" is ${kind}, not an array. Set "path" to the keys that lead to the array.`);
    return false;
  }

  private refusal(problem: string): PipelineError {
    return new PipelineError('FILE_UNREADABLE', `${this.file}: ${problem}`);
  }
}
