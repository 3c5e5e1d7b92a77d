// A shop whose orders change from day 1 to day 2, loaded in each of the ways that promise every row once.
import { defineResource, pipeline } from 'millrace';
import { createHash, randomBytes } from 'node:crypto';
import { join } from 'node:path';

const inPieces = (size) => ({ cursor: 'seq', rowOrder: 'asc', commitEvery: Math.ceil(size / 4) });

export const WAYS = {
  append: () => ({ incremental: { cursor: 'seq' } }),
  replace: () => ({ writeDisposition: 'replace' }),
  merge: () => ({ writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'seq' } }),
  scd2: () => ({ writeDisposition: 'scd2', primaryKey: 'id' }),
  'append with an idempotencyKey': () => ({}),
  'append in pieces': (size) => ({ incremental: inPieces(size) }),
  'append through staging': () => ({ incremental: { cursor: 'seq' } }),
  'merge in pieces': (size) => ({ writeDisposition: 'merge', primaryKey: 'id', incremental: inPieces(size) }),
};

/** Sorted by `seq`, which three rows share. Day 2 removes, changes and adds rows, widens a column, and brings a column and a table. */
function ordersOf(day, size) {
  const order = (id, seq) => ({
    id,
    seq,
    total: id,
    items: [
      { sku: `a${id}`, tags: ['x', 'y'] },
      { sku: `b${id}`, tags: [] },
    ],
  });
  const first = Array.from({ length: size }, (_, id) => order(id, Math.floor(id / 3)));
  if (day === 1) return first;
  const last = first.at(-1).seq;
  const ids = [...first.filter(({ id }) => id % 4 === 1).map(({ id }) => id), ...first.map(({ id }) => size + id)];
  const fresh = ids.map((id, index) => ({
    ...order(id, last + Math.floor((index + 1) / 3)),
    total: id + 0.5,
    note: `n${id}`,
    items: [{ sku: `c${id}`, tags: ['z'] }],
    refunds: [id],
  }));
  return [...first.filter(({ id }) => id % 4 > 1), ...fresh];
}

export const workDirOf = (folder) => join(folder, 'work');

const isStaged = (way) => way?.includes('staging');

/** Makes a day's rows twice the storage limit. */
const withBulk = (size) => (row) => ({
  ...row,
  bulk: createHash('shake256', { outputLength: Math.ceil(1.5e6 / size) })
    .update(String(row.id))
    .digest('base64'),
});

/** All that a child needs to know. `target` is the URL of a module like duckdb.mjs. */
export const newJob = (target, way, size, folder) => ({
  target,
  way,
  size,
  folder,
  dataset: `crash_${randomBytes(6).toString('hex')}`,
});

export function open({ folder, size, way, dataset }, destination) {
  const settings = {
    workDir: workDirOf(folder),
    progress: false,
    pageSize: Math.ceil(size / 5),
    storageLimit: isStaged(way) ? '1Mi' : undefined,
  };
  return pipeline({ name: 'shop', destination, dataset, ...settings });
}

export function runDay(pipe, { way, size }, day, midway = () => {}) {
  const orders = defineResource({ name: 'orders', ...WAYS[way](size) }, async function* () {
    const rows = isStaged(way) ? ordersOf(day, size).map(withBulk(size)) : ordersOf(day, size);
    const page = Math.ceil(size / 5);
    for (let at = 0; at < rows.length; at += page) {
      if (at === page * 6) midway();
      yield rows.slice(at, at + page);
    }
  });
  return pipe.run(orders, way.includes('idempotencyKey') ? { idempotencyKey: `day ${day}` } : {});
}

const TABLES = ['orders', 'orders__items', 'orders__items__tags', 'orders__refunds'];

/** Every row of every table, with each id replaced by the row that it stands for and each time by its rank. */
export async function contentOf(pipe) {
  const stored = (await pipe.query('SELECT "schema" FROM _mr_schemas')).flatMap(({ schema }) =>
    JSON.parse(schema).tables.map(({ name }) => name),
  );
  const described = new Map();
  const content = {};
  for (const table of TABLES.filter((name) => stored.includes(name))) {
    const rows = await pipe.query(`SELECT * FROM ${table}`);
    const times = [...new Set(rows.flatMap((row) => [row._mr_valid_from, row._mr_valid_to]).filter(Boolean))].sort(
      (a, b) => Date.parse(a) - Date.parse(b),
    );
    content[table] = rows.map(
      ({ _mr_id, _mr_load_id, _mr_parent_id, _mr_root_id, _mr_valid_from, _mr_valid_to, ...values }) => {
        if (described.has(_mr_id)) throw new Error(`The id ${String(_mr_id)} is used twice.`);
        if (_mr_root_id && !(described.has(_mr_root_id) && described.has(_mr_parent_id)))
          throw new Error(`A row of ${table} has no parent.`);
        described.set(
          _mr_id,
          `${described.get(_mr_parent_id) ?? `${times.indexOf(_mr_valid_from)}..${times.indexOf(_mr_valid_to)}`} ${JSON.stringify(values, Object.keys(values).sort())}`,
        );
        return described.get(_mr_id);
      },
    );
    content[table].sort();
  }
  return content;
}
