// What the tables must hold after a successful run: what a fresh load of the same source gives.
import { duckdb, pipeline } from 'millrace';
import { join } from 'node:path';
import { openPipeline, SETTINGS } from './faults.mjs';
import { liveOrders } from './orders.mjs';
import { buildSource } from './source.mjs';
import { assertSameTables, belongsTo, filterLines, readTables, selectAll } from './tables.mjs';

export const allResources = ({ code }) => ['orders', ...code.transformers];

const keyColumns = (line) => line.match(/\b(id|order_id|revision|tenant)=\S+/g).join(' ');

/** A fresh load shares the engine with the run under test, so its keys are checked against the source itself. */
function assertMatchesSource(world, tables) {
  const expected = { orders: [], ships: [] };
  for (const tenant of world.tenants) {
    for (const { id, revision, children } of liveOrders(tenant)) {
      const version = `revision=${revision} tenant="${tenant.name}"`;
      expected.orders.push(`id=${id} ${version}`);
      expected.ships.push(...new Array(children).fill(`order_id=${id} ${version}`));
    }
  }
  const actual = { orders: tables.orders.map(keyColumns) };
  if (tables.ships) actual.ships = tables.ships.map(keyColumns);
  assertSameTables(actual, expected, 'A fresh load does not give the rows of the source.');
}

/** Loads into a new database, unless neither the code nor the orders have changed since the last time. */
async function loadAfresh(world, compared) {
  // A run may be refused for `totals` alone, so it is loaded only where the run under test has loaded it.
  const resources = allResources(world).filter((name) => name !== 'totals' || compared.includes(name));
  const tenantData = world.tenants.map(({ orders, files }) => ({ orders, files }));
  const inputs = JSON.stringify([world.code, tenantData, resources]);
  if (world.freshLoad?.inputs === inputs) return world.freshLoad.tables;

  const workDir = join(world.folder, 'fresh');
  const pipe = pipeline({ name: 'fresh', destination: duckdb(':memory:'), workDir, ...SETTINGS });
  const sources = world.tenants.map((tenant) => buildSource(world, tenant));
  const options = resources.length < allResources(world).length ? { resources } : {};
  await pipe.run(sources, options).catch((error) => {
    throw new Error(`A fresh load failed: ${error.message}`);
  });
  const tables = await readTables(pipe, world.code, resources);
  assertMatchesSource(world, tables);
  world.freshLoad = { inputs, tables };
  return tables;
}

/** These tables rightly keep rows that the source no longer gives. */
const keepsPastRows = ({ code }, table) =>
  table === 'audits' || (code.files?.onChange === 'append' && table !== 'totals');

/**
 * A table that keeps past rows must have the fresh rows and all that it had before, each once.
 * It may have others, which a run loaded while no comparison was made.
 */
function withPastRows(world, actual, fresh) {
  const expected = { ...fresh };
  for (const table of Object.keys(actual).filter((name) => keepsPastRows(world, name))) {
    expected[table] = [...new Set([...fresh[table], ...(world.pastRows[table] ?? []), ...actual[table]])];
    world.pastRows[table] = actual[table];
  }
  return expected;
}

async function assertQuarantinedOnce(world) {
  const expected = world.tenants.flatMap(({ name, orders }) =>
    orders.filter(({ isBad }) => isBad).map(({ id }) => `order ${id} of ${name}`),
  );
  const records = await selectAll(openPipeline(world), '_mr_quarantine');
  let actual = records.map(({ row }) => JSON.parse(row)).map(({ id, tenant }) => `order ${id} of ${tenant}`);
  if (world.hasStartedOver) actual = [...new Set(actual)];
  assertSameTables({ _mr_quarantine: actual }, { _mr_quarantine: expected }, 'Each bad row must be quarantined once.');
}

/** Checks the tables after a run of these resources and tenants. The default is a whole run. */
export async function assertConverged(world, { resources, tenants } = {}) {
  const compared = resources ?? allResources(world);
  const actual = await readTables(openPipeline(world), world.code, compared);
  const expected = withPastRows(world, actual, await loadAfresh(world, compared));
  const wasRun = (line) => !tenants || belongsTo(line, tenants);
  assertSameTables(filterLines(actual, wasRun), filterLines(expected, wasRun), 'The tables differ from a fresh load.');
  if (world.code.quarantines && !resources && !tenants) await assertQuarantinedOnce(world);
  world.counts.comparisons++;
}
