import { flow, readExcel } from 'millrace';
import { createHash } from 'node:crypto';
import { Readable } from 'node:stream';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { rowsIn } from '../support/tables.js';
import { loadFailure, folderWith } from './support.js';
import { buildParts, buildSheet, zipParts } from './workbook.js';

const SHEET = 'xl/worksheets/sheet0.xml';
const parts = () => buildParts([{ rows: [['n'], [12345]] }]);
const COMPOUND = Buffer.concat([Buffer.from('d0cf11e0a1b11ae1', 'hex'), Buffer.alloc(504)]);

/** Changes the unpacked size that the zip's directory states for a part. */
function stating(path: string, size: number) {
  const zip = zipParts(parts());
  zip.writeUInt32LE(size, zip.lastIndexOf(path) - 22);
  return zip;
}

function flipped() {
  const zip = zipParts(parts(), 0);
  zip.write('9', zip.indexOf('12345'));
  return zip;
}

test.each([
  ['old.xls', COMPOUND, 'FILE_UNREADABLE', 'old .xls format'],
  ['locked.xlsx', COMPOUND, 'FILE_UNREADABLE', 'encrypted'],
  ['~$open.xlsx', 'owner', 'FILE_UNREADABLE', 'lock file'],
  ['text.xlsx', 'a,b\n1,2\n', 'FILE_UNREADABLE', 'readCsv()'],
  ['empty.xlsx', '', 'FILE_UNREADABLE', 'is empty'],
  ['other.ods', zipParts({ 'content.xml': '<a/>' }), 'FILE_UNREADABLE', 'not an .xlsx'],
  ['cut.xlsx', zipParts(parts()).subarray(0, 900), 'FILE_UNREADABLE', 'cut short'],
  [
    'unfinished.xlsx',
    zipParts({ ...parts(), [SHEET]: parts()[SHEET]!.split('</sheetData>')[0]! }),
    'FILE_UNREADABLE',
    'cut short',
  ],
  ['flipped.xlsx', flipped(), 'FILE_UNREADABLE', 'checksum'],
  ['understated.xlsx', stating(SHEET, 10), 'FILE_UNREADABLE', 'more than its stated size'],
  ['huge.xlsx', stating(SHEET, 3 * 2 ** 30), 'LIMIT_EXCEEDED', 'maxUnpackedBytes'],
  ['wordy.xlsx', stating('xl/sharedStrings.xml', 2 ** 30), 'LIMIT_EXCEEDED', 'memoryLimit'],
])('%s is refused by name', async (name, content, code, words) => {
  const error = await loadFailure({ [name]: content });
  expect(error.code).toBe(code);
  expect(error.message).toContain(name.replace('~$', ''));
  expect(error.message).toContain(words);
});

test('the glob that the lock file error suggests leaves it out', async () => {
  const { pipe, flowOf } = folderWith({ '~$a.xlsx': 'owner', 'a.xlsx': zipParts(parts()) });
  expect((await pipe.run(flowOf({}, '[^~]*.xlsx'), { table: 't' })).tables.t.rows).toBe(1);
});

test('the limits on rows and columns', async () => {
  expect(
    (await loadFailure(buildSheet([['a'], ['x'.repeat(300_000)]]), {}, {}, { maxRowBytes: '100Ki' })).message,
  ).toMatch(/a\.xlsx.*maxRowBytes/);
  expect((await loadFailure(buildSheet([['a', 'b', 'c']]), {}, {}, { maxColumns: 2 })).message).toMatch(
    /a\.xlsx.*maxColumns/,
  );
});

/** A file that is not on disk. `send` gives the bytes of each range. */
const remote = (name: string, bytes: Buffer, send: (range: Buffer) => AsyncIterable<Buffer>) => ({
  url: `s3://bucket/${name}`,
  name,
  size: bytes.length,
  modifiedAt: new Date(),
  open: ({ start = 0, end = bytes.length } = {}) => Readable.from(send(bytes.subarray(start, end))),
  readBytes: () => expect.unreachable(),
});

test('a large remote file is read by ranges', async () => {
  const texts = Array.from({ length: 3000 }, (_, at) => `€😀${createHash('sha512').update(String(at)).digest('hex')}`);
  const bytes = zipParts(
    {
      'xl/media/image1.png': 'x'.repeat(3 << 20),
      ...buildParts([{ rows: [['text'], ...texts.map((text) => [text])] }]),
    },
    0,
  );
  let sent = 0;
  const file = remote('a.xlsx', bytes, async function* (range) {
    sent += range.length;
    for (let at = 0; at < range.length; at += 4099) yield range.subarray(at, at + 4099);
  });
  const { pipe } = memoryProject({ memoryLimit: '256Mi' });
  await pipe.run(flow([file]).pipe(readExcel()), { table: 't' });
  expect(await rowsIn(pipe, 't')).toEqual(texts.map((text) => ({ text })));
  expect(sent).toBeLessThan(bytes.length);
});

test('.parallelize() reads files at once, and keeps their order', async () => {
  let [open, most] = [0, 0];
  const files = Array.from({ length: 6 }, (_, n) =>
    remote(
      `${n}.xlsx`,
      buildSheet([
        ['n', `c${n}`],
        [n, n],
      ]),
      async function* (range) {
        most = Math.max(most, ++open);
        await new Promise((resolve) => setTimeout(resolve, 30 - n * 5));
        open--;
        yield range;
      },
    ),
  );
  const { pipe } = memoryProject({ extractParallelism: 3 });
  await pipe.run(flow(files).pipe(readExcel()).parallelize(), { table: 't' });
  const rows = await rowsIn(pipe, 't');
  expect(rows.map(({ n }) => n)).toEqual([0, 1, 2, 3, 4, 5]);
  expect(Object.keys(rows[0]!)).toEqual(['n', 'c0', 'c1', 'c2', 'c3', 'c4', 'c5']);
  expect(most).toBe(3);
});
