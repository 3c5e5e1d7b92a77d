// A folder may have millions of names, which come in any order. They are sorted in runs, which are kept compressed
// and merged as they are read.
import { deflateRawSync, inflateRawSync } from 'node:zlib';

const NAMES_PER_RUN = 32_768;
const NAMES_PER_BLOCK = 512;
const SURROGATE = /[\uD800-\uDFFF]/;

const compareBytes = (a: string, b: string): number => Buffer.compare(Buffer.from(a), Buffer.from(b));

function* readRun(blocks: readonly Buffer[]): Generator<string, undefined> {
  for (const block of blocks) yield* JSON.parse(inflateRawSync(block).toString()) as string[];
}

/** Gives its names in the order of their UTF-8 bytes. */
export class SortedNames {
  /** What the compressed names take. */
  packedBytes = 0;
  private readonly runs: Buffer[][] = [];
  private latest: string[] = [];
  /** JavaScript's own order is that of the bytes, except for characters that it holds as two halves. */
  private hasSurrogates = false;

  add(name: string): void {
    this.hasSurrogates ||= SURROGATE.test(name);
    if (this.latest.push(name) < NAMES_PER_RUN) return;
    const names = this.sortLatest();
    this.latest = [];
    const blocks: Buffer[] = [];
    for (let start = 0; start < names.length; start += NAMES_PER_BLOCK) {
      // zlib's result may be a view of a larger buffer.
      const block = Buffer.from(deflateRawSync(JSON.stringify(names.slice(start, start + NAMES_PER_BLOCK))));
      this.packedBytes += block.length;
      blocks.push(block);
    }
    this.runs.push(blocks);
  }

  *[Symbol.iterator](): Generator<string> {
    const runs: Iterator<string, undefined>[] = [...this.runs.map(readRun), this.sortLatest().values()];
    const heads = runs.map((run) => ({ run, name: run.next().value }));
    for (;;) {
      let first = heads[0]!;
      for (const head of heads) if (this.isBefore(head.name, first.name)) first = head;
      if (first.name === undefined) return;
      yield first.name;
      first.name = first.run.next().value;
    }
  }

  private sortLatest(): string[] {
    return this.latest.sort(this.hasSurrogates ? compareBytes : undefined);
  }

  /** `undefined` is the end of a run, and comes after every name. */
  private isBefore(a: string | undefined, b: string | undefined): boolean {
    if (a === undefined || b === undefined || a === b) return a !== undefined && b === undefined;
    return this.hasSurrogates && (SURROGATE.test(a) || SURROGATE.test(b)) ? compareBytes(a, b) < 0 : a < b;
  }
}
