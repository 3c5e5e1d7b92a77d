// Writes the benchmark inputs, the same bytes on every machine.
//
//   node make-data.mjs DIR [SCALE]      SCALE 1 (default) gives the sizes below
//
//   DIR/csv/part-NN.csv        2,000,000 flat rows, 10 columns, 20 files
//   DIR/flat/part-NN.jsonl     1,000,000 of the same rows, 10 files
//   DIR/nested/part-NN.jsonl     200,000 orders with nested objects and two levels of lists, 10 files
//   DIR/parquet/part-NN.parquet  the CSV rows again
//   DIR/ragged/part-NN.jsonl     200,000 events whose keys differ from row to row and drift from file to file, 10 files
//   DIR/wide/part-NN.parquet     200,000 rows of 400 columns, 10 files
//   DIR/tables/tNN/part-NN.csv 1,725,000 flat rows for 23 tables
//   DIR/files/part-NN.csv         50,000 flat rows in 10,000 files
import { DuckDBInstance } from '@duckdb/node-api';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const [dir, scale = '1'] = process.argv.slice(2);
if (!dir || !(Number(scale) > 0)) {
  console.error('usage: node make-data.mjs DIR [SCALE]');
  process.exit(2);
}

const CITIES = ['Lisbon', 'São Paulo', 'Zürich', 'Kraków', '東京', 'Nairobi', 'Washington, DC', 'Oslo'];
const STATUSES = ['new', 'paid', 'shipped', 'returned'];
const WORDS = ['fast', 'blue', 'crate', 'late', 'gift', 'fragile', 'north', 'door', 'signed', 'second'];
const START = Date.UTC(2025, 0, 1);

/** A number in [0, n) that depends only on the row and the field. */
function pick(row, field, n) {
  let x = Math.imul(row ^ Math.imul(field, 0x9e3779b1), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 15), 0xc2b2ae35);
  return ((x ^ (x >>> 13)) >>> 0) % n;
}

const money = (row, field) => (pick(row, field, 50_000) * 2 + 1) / 100;
const instant = (row) => new Date(START + row * 7_000).toISOString();

const flatRow = (id) => ({
  id,
  customerId: pick(id, 1, 100_000),
  email: `user${pick(id, 2, 1_000_000)}@example.com`,
  city: CITIES[pick(id, 3, CITIES.length)],
  status: STATUSES[pick(id, 4, STATUSES.length)],
  amount: money(id, 5),
  quantity: 1 + pick(id, 6, 20),
  isGift: pick(id, 7, 10) === 0,
  createdAt: instant(id),
  note: pick(id, 8, 5) === 0 ? null : [9, 10, 11, 12].map((f) => WORDS[pick(id, f, WORDS.length)]).join(' '),
});

const order = (id) => ({
  id,
  createdAt: instant(id),
  status: STATUSES[pick(id, 4, STATUSES.length)],
  total: money(id, 5),
  customer: {
    id: pick(id, 1, 100_000),
    email: `user${pick(id, 2, 1_000_000)}@example.com`,
    address: { city: CITIES[pick(id, 3, CITIES.length)], postCode: `P-${pick(id, 13, 99_999)}` },
  },
  tags: Array.from({ length: pick(id, 14, 3) }, (_, t) => WORDS[pick(id, 20 + t, WORDS.length)]),
  lineItems: Array.from({ length: 1 + pick(id, 15, 5) }, (_, n) => ({
    sku: `SKU-${pick(id, 30 + n, 5_000)}`,
    quantity: 1 + pick(id, 40 + n, 9),
    unitPrice: money(id, 50 + n),
    discounts:
      pick(id, 60 + n, 3) === 0
        ? [{ code: WORDS[pick(id, 70 + n, WORDS.length)], percent: 5 + pick(id, 80 + n, 30) }]
        : [],
  })),
});

const pad = (count) => Array.from({ length: count }, (_, at) => at);

/** Half of the keys are optional, their order varies, and each 4,000 rows bring a property that no earlier row has. */
function event(id) {
  const has = (field, oneIn) => pick(id, field, oneIn) === 0;
  const newest = Math.floor(id / 4000) % 50;
  const property = (number) => [
    `p${number}`,
    [pick(id, 90, 1000), WORDS[pick(id, 91, WORDS.length)], money(id, 92), has(93, 2)][number % 4],
  ];
  const item = (at) => ({
    sku: `SKU-${pick(id, 30 + at, 5_000)}`,
    ...(has(40 + at, 2) && { quantity: 1 + pick(id, 45 + at, 9) }),
    ...(has(50 + at, 4) && { note: null }),
  });
  const entries = Object.entries({
    id,
    at: instant(id),
    kind: STATUSES[pick(id, 4, STATUSES.length)],
    user: has(1, 10)
      ? null
      : { id: pick(id, 2, 100_000), ...(has(3, 3) && { geo: { city: CITIES[pick(id, 5, CITIES.length)] } }) },
    props: Object.fromEntries(pad(pick(id, 6, 5)).map((at) => property(Math.max(0, newest - pick(id, 70 + at, 12))))),
    ...(has(7, 2) && { amount: money(id, 8) }),
    ...(has(9, 3) && { items: pad(pick(id, 10, 6)).map(item) }),
    ...(id > 15_000 &&
      has(11, 4) && { labels: pad(pick(id, 12, 3)).map((at) => WORDS[pick(id, 20 + at, WORDS.length)]) }),
  });
  const turn = pick(id, 13, 3);
  return Object.fromEntries([...entries.slice(turn), ...entries.slice(0, turn)]);
}

const csvCell = (value) => (value === null ? '' : String(value).includes(',') ? `"${value}"` : String(value));

function writeParts(folder, extension, files, rowsPerFile, toLine, header) {
  mkdirSync(join(dir, folder), { recursive: true });
  const names = [];
  for (let file = 0; file < Math.max(1, Math.round(files * Number(scale))); file++) {
    const lines = Array.from({ length: rowsPerFile }, (_, n) => toLine(file * rowsPerFile + n + 1));
    const name = `part-${String(file).padStart(2, '0')}`;
    writeFileSync(join(dir, folder, `${name}.${extension}`), `${header ? `${header}\n` : ''}${lines.join('\n')}\n`);
    names.push(name);
  }
  return names;
}

const writeCsv = (folder, files, rowsPerFile) =>
  writeParts(
    folder,
    'csv',
    files,
    rowsPerFile,
    (id) => Object.values(flatRow(id)).map(csvCell).join(','),
    Object.keys(flatRow(1)).join(','),
  );

const csvParts = writeCsv('csv', 20, 100_000);
writeCsv('files', 10_000, 5);
for (const table of pad(23)) writeCsv(`tables/t${table}`, 1, Math.round((100_000 * (22 + table)) / 44));
writeParts('ragged', 'jsonl', 10, 20_000, (id) => JSON.stringify(event(id)));
writeParts('flat', 'jsonl', 10, 100_000, (id) => JSON.stringify(flatRow(id)));
writeParts('nested', 'jsonl', 10, 20_000, (id) => JSON.stringify(order(id)));

const connection = await (await DuckDBInstance.create()).connect();
const literal = (path) => `'${path.replaceAll("'", "''")}'`;
mkdirSync(join(dir, 'parquet'), { recursive: true });
for (const name of csvParts) {
  await connection.run(
    `COPY (FROM read_csv(${literal(join(dir, 'csv', `${name}.csv`))})) TO ${literal(join(dir, 'parquet', `${name}.parquet`))}`,
  );
}

// A quarter text, a quarter fractions, and half whole numbers.
const wideValue = (at) =>
  [`'word ' || hash(id, ${at}) % 5000`, `(hash(id, ${at}) % 100000)::DOUBLE / 100`][at % 4] ??
  `(hash(id, ${at}) % 100000)::BIGINT`;
mkdirSync(join(dir, 'wide'));
for (const file of pad(Math.max(1, Math.round(10 * Number(scale))))) {
  const rows = `SELECT id, ${pad(399)
    .map((at) => `${wideValue(at)} AS field${at}`)
    .join(', ')} FROM range(${file * 20_000}, ${(file + 1) * 20_000}) AS ids(id)`;
  await connection.run(
    `COPY (${rows}) TO ${literal(join(dir, 'wide', `part-${String(file).padStart(2, '0')}.parquet`))}`,
  );
}
