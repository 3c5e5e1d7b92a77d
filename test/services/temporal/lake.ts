// Rows to load into Iceberg and files(), and a way to compare the tables of two loads.
import type { Pipeline } from 'millrace';
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

const range = (count: number) => Array.from({ length: count }, (_, index) => index);

const ORDERS_IN_A_FILE = 20;

/** Later files bring a column, a wider type, a variant and a nested table. */
const ordersIn = (file: number) =>
  range(ORDERS_IN_A_FILE).map((row) => ({
    id: file * ORDERS_IN_A_FILE + row,
    region: ['north', 'south', null][row % 3],
    total: file < 3 ? row : row + 0.5,
    code: file < 2 ? row : `code-${row}`,
    lines: range(row % 3).map((line) => ({ sku: `${file}-${line}`, parts: range(line + 1) })),
    ...(file >= 2 && { [`since_${file}`]: true, tags: [`tag-${row}`] }),
  }));

/** Leaves only these files in the folder. */
export function writeOrders(folder: string, files: number[]): void {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const file of files) {
    const lines = ordersIn(file).map((row) => `${JSON.stringify(row)}\n`);
    writeFileSync(join(folder, `${file}.jsonl`), lines.join(''));
  }
}

/** Ids differ from load to load, so each is replaced by its place among the ids of its table, or among the loads. */
export async function readTables(pipe: Pick<Pipeline, 'query'>, root: string) {
  const places = new Map<string, string>();
  const tables: Record<string, any[]> = {};
  for (const name of [root, `${root}__lines`, `${root}__lines__parts`, `${root}__tags`]) {
    tables[name] = await pipe.query(`SELECT * FROM ${name} ORDER BY _mr_id`);
    tables[name].forEach((row, place) => places.set(row._mr_id, `${name} ${place}`));
  }
  const loadIds = new Set(tables[root].map((row) => row._mr_load_id));
  [...loadIds].forEach((loadId, place) => places.set(loadId, `load ${place}`));
  const toCells = (row: object) =>
    Object.entries(row).map(([name, value]) => [name, /^_mr_.*id$/.test(name) ? places.get(value) : value]);
  return Object.entries(tables).map(([name, rows]) => [name, rows.map(toCells)]);
}
