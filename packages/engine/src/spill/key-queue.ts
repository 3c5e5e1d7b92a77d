import { deserialize, serialize } from 'node:v8';
import { JsonQueue } from './collections.js';
import type { SpillArea } from './spill-area.js';

/** V8 gives these back exactly. It would drop the class of any other object. */
const isSerializable = (value: unknown): boolean =>
  typeof value !== 'object' || value === null || value instanceof Date || value instanceof Uint8Array;

/** Keys as the user's rows have them, which move to disk once they are many. They come back in any order. */
export class KeyQueue {
  private readonly serialized: JsonQueue<string>;
  private readonly others: (readonly unknown[])[] = [];

  constructor(area: SpillArea) {
    this.serialized = new JsonQueue(area);
  }

  push(values: readonly unknown[]): void {
    if (values.every(isSerializable)) this.serialized.push(serialize(values).toString('base64'));
    else this.others.push(values);
  }

  *take(): Generator<readonly unknown[]> {
    for (const text of this.serialized.take()) yield deserialize(Buffer.from(text, 'base64')) as unknown[];
    yield* this.others.splice(0);
  }
}
