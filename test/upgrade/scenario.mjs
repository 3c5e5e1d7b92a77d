// The sources that the release loaded for the fixtures, and that the tests then carry on with.
// `millrace` is the package to build them with: the release, or the present code.
//
// The release loaded day 1 and left day 2 unfinished. The tests run day 3.
import { mkdirSync, utimesSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const PIPELINE = 'shop';

/** Load records and waiting packages age, and the fixtures must load in any later year. */
const RETENTION = '365000d';

export const workDirOf = (folder) => join(folder, 'work');

/** Iceberg's binary manifests hold the dataset's name, so each fixture keeps a name of its own. */
export const datasetOf = (fixture) => `upgrade_${fixture}`;

export function openPipeline(millrace, destination, { folder, dataset }) {
  const settings = { workDir: workDirOf(folder), retention: RETENTION, progress: false };
  return millrace.pipeline({ name: PIPELINE, destination, dataset, ...settings });
}

/** The release knows a file by its size and modified time, so both are fixed. */
export function writeVisits(folder, lastDay) {
  mkdirSync(join(folder, 'visits'), { recursive: true });
  for (let day = 1; day <= lastDay; day++) {
    const path = join(folder, 'visits', `day-${day}.csv`);
    const modifiedAt = new Date(Date.UTC(2025, 0, day));
    writeFileSync(path, `id,page\n${day}1,home\n${day}2,cart\n`);
    utimesSync(path, modifiedAt, modifiedAt);
  }
}

/** Each day's first event ties with the last of the day before. */
function eventsOn(day) {
  const events = [
    { day: 1, id: 1, position: 1, amount: 10 },
    { day: 1, id: 99, position: 1, amount: 'plenty' },
    { day: 1, id: 2, position: 2, amount: 20 },
    { day: 1, id: 3, position: 2, amount: 30 },
    { day: 2, id: 4, position: 2, amount: 40 },
    { day: 2, id: 5, position: 3, amount: 50 },
    { day: 3, id: 6, position: 3, amount: 60 },
    { day: 3, id: 7, position: 4, amount: 70 },
  ];
  // By day 3 the source has dropped event 4, so only the unfinished load can bring it.
  return events.filter((event) => event.day <= day && !(day === 3 && event.id === 4));
}

function order(id, day, skus) {
  return { id, updated: `2025-01-0${day}T00:00:00Z`, items: skus.map((sku) => ({ sku, tags: [`${sku}-tag`] })) };
}

const ORDERS = {
  1: [order(1, 1, ['a1', 'a2']), order(2, 1, ['b1', 'b2']), order(3, 1, ['c1'])],
  2: [order(1, 1, ['a1', 'a2']), order(3, 1, ['c1']), order(2, 2, ['b3'])],
  3: [order(3, 1, ['c1']), order(2, 2, ['b3']), order(1, 3, ['a3']), order(4, 3, ['d1'])],
};

const CUSTOMER_PLANS = {
  1: ['free', 'free', 'free'],
  2: ['free', 'paid', 'free'],
  3: ['free', 'paid', 'gold', 'free'],
};

function defineOrders({ defineResource }, day) {
  const options = { name: 'orders', writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'updated' } };
  return defineResource(options, () => ORDERS[day]);
}

const itemRows = ({ id, items }) => items.map(({ sku }) => ({ orderId: id, sku }));

export function shop(millrace, { folder, canMerge }, day) {
  const { defineResource, defineSource, filesystem, readCsv } = millrace;
  const eventOptions = {
    name: 'events',
    incremental: { cursor: 'position' },
    columns: { amount: { type: 'bigint' } },
    onBadRow: 'quarantine',
  };
  const resources = [
    defineResource(eventOptions, () => eventsOn(day).map((event) => ({ ...event, labels: [`label-${event.id}`] }))),
    defineResource({ name: 'visits' }, () =>
      filesystem({ bucketUrl: join(folder, 'visits'), incremental: true }).pipe(readCsv()),
    ),
    defineResource({ name: 'notes' }, function* ({ state }) {
      for (let next = (state.lastDay ?? 0) + 1; next <= day; next++) yield { day: next };
      state.lastDay = day;
    }),
  ];
  if (canMerge) {
    resources.push(
      defineOrders(millrace, day),
      defineResource({ name: 'lines', from: 'orders', writeDisposition: 'merge', mergeKey: 'orderId' }, itemRows),
      defineResource({ name: 'customers', writeDisposition: 'scd2', primaryKey: 'id' }, () =>
        CUSTOMER_PLANS[day].map((plan, index) => ({ id: index + 1, plan })),
      ),
    );
  }
  return defineSource({ name: 'shop' }, resources);
}

/** The release appended the rows of a transformer with no options, and stored no link to their parent. */
export function shopWithPlainTransformer(millrace, day) {
  const ships = millrace.defineResource({ name: 'ships', from: 'orders' }, itemRows);
  return millrace.defineSource({ name: 'shop' }, [defineOrders(millrace, day), ships]);
}

/** The release did not record which tenant a row of a shared table belongs to. */
export function desk({ defineResource, defineSource }, tenant, ids) {
  const tickets = defineResource({ name: 'tickets', incremental: { cursor: 'id' } }, () =>
    ids.map((id) => ({ tenant, id })),
  );
  return defineSource({ name: `desk_${tenant}` }, [tickets]);
}

/**
 * A transformer with a cursor for each account, one below it, files, and more rows on one cursor value than a journal
 * entry holds. Account 1 gains an entry each day, account 2 gains one that ties with its last, and account 3 none.
 */
export function bank({ defineResource, defineSource, filesystem, readCsv }, { folder }, day) {
  const days = Array.from({ length: day }, (_, index) => index + 1);
  const entriesOf = ({ id }) =>
    (id === 3 ? [1] : days).map((each) => ({ id: 10 * id + each, at: id === 1 ? each : 1 }));
  const appends = { writeDisposition: 'append' };
  return defineSource({ name: 'bank' }, [
    defineResource({ name: 'accounts', primaryKey: 'id', writeDisposition: 'replace' }, () =>
      [1, 2, 3].map((id) => ({ id })),
    ),
    defineResource({ name: 'entries', from: 'accounts', ...appends, incremental: { cursor: 'at' } }, entriesOf),
    defineResource({ name: 'receipts', from: 'entries', ...appends }, ({ id }) => [{ id }]),
    defineResource({ name: 'rates', incremental: { cursor: 'at' } }, () =>
      Array.from({ length: 110 + day }, (_, id) => ({ id, at: 1 })),
    ),
    defineResource({ name: 'visits' }, () =>
      filesystem({ bucketUrl: join(folder, 'visits'), incremental: true }).pipe(readCsv()),
    ),
  ]);
}
