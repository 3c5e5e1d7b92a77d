import { PassThrough } from 'node:stream';
import { expect, test } from 'vitest';
import { splitIntoBlocks } from './copy-blocks.js';
import { CopyOut } from './copy-out.js';
import { decodeColumn } from './decode.js';

const int32 = (value: number) => Buffer.from(Int32Array.of(value).buffer).reverse();
const message = (kind: string, ...parts: Buffer[]) =>
  Buffer.concat([Buffer.from(kind), int32(4 + Buffer.concat(parts).length), ...parts]);
const row = (text: string | null) =>
  Buffer.concat([Buffer.of(0, 1), int32(text === null ? -1 : Buffer.byteLength(text)), Buffer.from(text ?? '')]);

test('the same rows come wherever the network cuts, and every other message goes to the driver', async () => {
  const header = Buffer.concat([Buffer.from('PGCOPY\n\xff\r\n\0', 'latin1'), int32(0), int32(0)]);
  const others = [
    message('H', Buffer.of(1, 0, 0)),
    message('N', Buffer.from('a notice')),
    message('c'),
    message('Z', Buffer.from('T')),
  ] as const;
  const texts = ['€🌍', null, 'd'.repeat(70), ''];
  const [first, ...rest] = texts.map(row);
  const wire = Buffer.concat([
    others[0],
    message('d', header, first!),
    others[1],
    ...rest.map((each) => message('d', each)),
    message('d', Buffer.of(255, 255)),
    others[2],
    others[3],
  ]);
  for (let size = 1; size <= wire.length; size++) {
    const stream = new PassThrough({ objectMode: true });
    const copy = new CopyOut('COPY');
    let driven = Buffer.alloc(0);
    stream.on(
      'data',
      (bytes) => (driven = Buffer.concat([driven, bytes])).equals(Buffer.concat(others)) && copy.handleReadyForQuery(),
    );
    copy.submit({ stream, query() {} } as any);
    for (let at = 0; at < wire.length; at += size) stream.write(wire.subarray(at, at + size));
    const seen = [];
    for await (const block of splitIntoBlocks(copy, 1, 40, 1000)) {
      const { data, valueOffsets, nullBitmap } = decodeColumn(
        block,
        0,
        1,
        { type: 'text' },
        { onSpecial() {}, onMisfit() {} },
      );
      const textAt = (at: number) =>
        Buffer.from(data as Uint8Array).toString('utf8', valueOffsets![at], valueOffsets![at + 1]);
      for (let at = 0; at < block.rows; at++)
        seen.push(nullBitmap && !(nullBitmap[0]! & (1 << at)) ? null : textAt(at));
    }
    expect(seen).toEqual(texts);
  }
});
