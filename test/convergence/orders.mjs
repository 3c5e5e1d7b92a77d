// The orders that a tenant's source holds, and the ways in which they change.
// Each change gives a sentence for the history's log.
import { usesCursor } from './code.mjs';

export const DAY = 24 * 60 * 60 * 1000;
export const FIRST_DAY = Date.UTC(2025, 0, 1, 10);
export const LAG_DAYS = 2;
const FAR_FUTURE = Date.UTC(2205, 0, 1);

// The clock starts on day 8, so that a number cursor soon gains a digit.
export const newTenant = (name) => ({ name, orders: [], files: [], lastId: 0, clock: FIRST_DAY + 8 * DAY });

export const usesLag = (code) => usesCursor(code) && code.cursor.hasLag && code.disposition !== 'append';

/** The time of a change. It often ties with the last one, and under `lag` it may be late. */
function nextTime(random, code, tenant) {
  // A future row may move the cursor up to the present, so later changes must bear the real time.
  if (tenant.hasFutureRow) return Date.now();
  if (usesLag(code) && random.chance(0.3)) return tenant.clock - DAY;
  if (random.chance(0.6)) tenant.clock += DAY;
  return tenant.clock;
}

function describeOrder({ id, revision, time, children }) {
  const when = time === null ? 'no time' : new Date(time).toISOString().slice(0, 10);
  return `order ${id} (revision ${revision}, ${when}, ${children} children)`;
}

export function addOrder(random, code, tenant, fields = {}) {
  const time = nextTime(random, code, tenant);
  const order = { id: ++tenant.lastId, revision: 1, time, children: random.between(0, 2), ...fields };
  tenant.orders.push(order);
  return describeOrder(order);
}

export function reviseOrder(random, code, tenant, order) {
  order.revision++;
  order.children = random.pick([0, 0, 1, 2]);
  if (order.time !== null) order.time = nextTime(random, code, tenant);
  return describeOrder(order);
}

export function changeOrders(random, code, tenant) {
  const order = random.pick(tenant.orders.filter(({ isBad, isStale }) => !isBad && !isStale));
  // An appended source only gains rows, so that a fresh load has every row that it ever gave.
  const canChange = order !== undefined && code.disposition !== 'append';
  const change = random.weighted({
    insert: 4,
    insertWithoutTime: code.cursor?.includesNulls && 3,
    insertInFuture: code.cursor?.hasFutureRows && 3,
    insertBad: code.quarantines && 3,
    update: canChange && 5,
    markDeleted: canChange && code.marker && 4,
    sendStale: canChange && code.sortsRevisions && 4,
    remove: canChange && code.removesRows && 3,
  });

  switch (change) {
    case 'insert':
      return `insert ${addOrder(random, code, tenant)}`;
    case 'insertWithoutTime':
      return `insert ${addOrder(random, code, tenant, { time: null })}`;
    case 'insertInFuture':
      tenant.hasFutureRow = true;
      return `insert ${addOrder(random, code, tenant, { time: FAR_FUTURE })}`;
    case 'insertBad':
      return `insert the bad ${addOrder(random, code, tenant, { isBad: true })}`;
    case 'update':
      order.isDeleted = false;
      return `update ${reviseOrder(random, code, tenant, order)}`;
    case 'markDeleted':
      order.isDeleted = true;
      return `mark as deleted ${reviseOrder(random, code, tenant, order)}`;
    case 'sendStale': {
      const time = nextTime(random, code, tenant);
      const stale = { id: order.id, revision: order.revision - 1, time, children: 2, isStale: true };
      tenant.orders.push(stale);
      return `send, late, the older ${describeOrder(stale)}`;
    }
    default:
      tenant.orders = tenant.orders.filter((other) => other !== order);
      return `remove order ${order.id}`;
  }
}

/** The orders that a source gives, good or bad. */
export function visibleOrders(tenant) {
  const hidden = tenant.files.filter((file) => file.isFilteredOut).map((file) => file.name);
  return tenant.orders.filter((order) => !hidden.includes(order.file));
}

/** The orders that a fresh load must keep. */
export const liveOrders = (tenant) =>
  visibleOrders(tenant).filter(({ isBad, isStale, isDeleted }) => !isBad && !isStale && !isDeleted);
