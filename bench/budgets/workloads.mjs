// One load under some settings, on the built package. It checks what arrived and prints its rows.
//
//   node bench/budgets/workloads.mjs WORKLOAD ROWS SETTINGS_JSON
import { defineResource, defineSource, duckdb, pipeline } from 'millrace';
import { randomBytes } from 'node:crypto';

const [workload, size, settings] = process.argv.slice(2);
const rows = Number(size);

/** A number in [0, 2^32) that depends only on the row and the field. */
function scatter(row, field) {
  let x = Math.imul(row ^ Math.imul(field, 0x9e3779b1), 0x85ebca6b);
  x = Math.imul(x ^ (x >>> 15), 0xc2b2ae35);
  return (x ^ (x >>> 13)) >>> 0;
}

function* pages(count, pageRows, rowOf) {
  for (let start = 0; start < count; start += pageRows)
    yield Array.from({ length: Math.min(pageRows, count - start) }, (_, at) => rowOf(start + at));
}

const WORDS = Array.from({ length: 5000 }, (_, at) => `word ${scatter(at, 0).toString(36)}`);

/** A quarter text, a quarter fractions, and half whole numbers. */
const wideValue = (id, at) =>
  at % 4 === 0 ? WORDS[scatter(id, at) % WORDS.length] : (scatter(id, at) % 100_000) / (at % 4 === 1 ? 100 : 1);
// As one literal: setting 400 keys one by one would take longer than loading them.
// oxlint-disable-next-line typescript/no-implied-eval
const wideRow = new Function(
  'value',
  `return (id) => ({ id, ${Array.from({ length: 399 }, (_, at) => `field${at}: value(id, ${at})`).join(', ')} })`,
)(wideValue);

const order = (id) => ({
  id,
  customer: { id: scatter(id, 1) % 100_000, email: `user${scatter(id, 2)}@example.com` },
  total: (scatter(id, 3) % 100_000) / 100,
  createdAt: new Date(1.7e12 + id * 7000).toISOString(),
  items: Array.from({ length: 1 + (id % 3) }, (_, at) => ({
    sku: WORDS[scatter(id, 4 + at) % WORDS.length],
    quantity: 1 + at,
  })),
});

const event = (id) => ({
  id,
  user: scatter(id, 1),
  name: WORDS[scatter(id, 2) % WORDS.length],
  value: scatter(id, 3) / 1000,
  at: new Date(1.7e12 + id * 7000).toISOString(),
});

const TABLES = {
  wide: { wide: () => pages(rows, 200, wideRow) },
  incompressible: { blobs: () => pages(rows, 200, (id) => ({ id, payload: randomBytes(4000) })) },
  orders: { orders: () => pages(rows, 1000, order) },
  // From half of `rows` up to all of them.
  tables: Object.fromEntries(
    Array.from({ length: 23 }, (_, at) => [
      `table${at}`,
      () => pages(Math.round((rows * (22 + at)) / 44), 1000, event),
    ]),
  ),
};

const resources = Object.entries(TABLES[workload]).map(([name, read]) => defineResource({ name }, read));
const bench = pipeline({
  name: 'bench',
  destination: duckdb('out.duckdb'),
  workDir: 'work',
  progress: false,
  ...JSON.parse(settings),
});
const { tables } = await bench.run(defineSource({ name: 'bench' }, resources));
for (const name of Object.keys(TABLES[workload])) {
  const [{ count, sum }] = await bench.query(`SELECT count(*) AS count, sum(id)::DOUBLE AS sum FROM ${name}`);
  if (count !== tables[name].rows || sum !== (count * (count - 1)) / 2 || count < rows / 2)
    throw new Error(`${name} has ${Number(count)} rows, whose ids sum to ${Number(sum)}`);
}
