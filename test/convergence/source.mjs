// Makes a tenant's source from the code that code.mjs chose.
import { defineResource, defineSource, filesystem, flow, readCsv, readJsonl } from 'millrace';
import { hasPrimaryKey, usesCursor } from './code.mjs';
import { dataFolder } from './files.mjs';
import { parseCursor, toArrow, toRow } from './formats.mjs';
import { LAG_DAYS, usesLag } from './orders.mjs';

const PAGE_ROWS = 2;

const identify = ({ tenant, id, revision }) => ({ tenant, orderId: id, revision });

const childRows = (order) => Array.from({ length: order.children }, (_, place) => ({ ...identify(order), place }));

/** Each gives rows that depend only on its parent's row. */
const TRANSFORMERS = {
  // These two state no disposition, so they follow their parents.
  ships: { from: 'orders', give: (order) => childRows(order).map((row) => ({ ...row, stops: ['depot'] })) },
  scans: { from: 'ships', give: ({ stops, ...ship }) => (ship.place === 0 ? [ship] : []) },

  lines: {
    from: 'orders',
    writeDisposition: 'merge',
    give: (order) => childRows(order).map((row) => ({ ...row, orderReference: order.reference })),
  },
  profiles: {
    from: 'orders',
    writeDisposition: 'merge',
    primaryKey: ['tenant', 'orderId'],
    give: (order) => [identify(order)],
  },
  audits: { from: 'orders', writeDisposition: 'append', give: (order) => [identify(order)] },
  totals: { from: 'orders', writeDisposition: 'replace', give: (order) => [identify(order)] },
};

/** The tables of a resource or transformer, root first. */
export function tablesOf(code, resource) {
  if (resource === 'orders' && code.hasItems) return ['orders', 'orders__items'];
  return resource === 'ships' ? ['ships', 'ships__stops'] : [resource];
}

function cursorOptions(code) {
  const { type, isSorted, commitsInPieces, includesNulls } = code.cursor;
  const options = { cursor: 'updated' };
  if (usesLag(code)) options.lag = type === 'number' ? LAG_DAYS : `${LAG_DAYS}d`;
  if (includesNulls) options.onNull = 'include';
  if (isSorted) options.rowOrder = 'asc';
  // commitEvery is refused beside a table that needs all its rows at once.
  const needsAllRows = code.disposition === 'scd2' || code.transformers.some((name) => /lines|totals/.test(name));
  if (commitsInPieces && !needsAllRows) options.commitEvery = PAGE_ROWS;
  return options;
}

function orderOptions(code) {
  const options = { name: 'orders', writeDisposition: code.disposition, columns: {} };
  const key = code.tenantCount > 1 ? ['tenant', code.key] : code.key;
  if (code.files?.mergesByFile) options.mergeKey = 'file';
  if (hasPrimaryKey(code)) options.primaryKey = key;
  if (usesCursor(code)) options.incremental = cursorOptions(code);
  if (usesCursor(code) && code.disposition === 'scd2') options.mergeKey = key;
  if (code.marker) options.columns.deleted = { hardDelete: true };
  if (code.sortsRevisions) options.columns.revision = { dedupSort: 'desc' };
  if (code.quarantines) {
    options.columns.amount = { type: 'bigint' };
    options.onBadRow = 'quarantine';
  }
  return options;
}

/** Without rowOrder the newest orders come first, so a read that ends early misses older ones. */
export function inSourceOrder(code, orders) {
  return code.cursor?.isSorted ? orders.toSorted((a, b) => a.time - b.time) : orders.toReversed();
}

function* readPages(code, tenant, startValue) {
  let orders = inSourceOrder(code, tenant.orders);
  if (code.cursor?.honoursStartValue && startValue !== undefined)
    orders = orders.filter(({ time }) => time === null || time >= parseCursor(code, startValue));
  for (let start = 0; start < orders.length; start += PAGE_ROWS) {
    const rows = orders.slice(start, start + PAGE_ROWS).map((order) => toRow(code, tenant, order));
    yield code.format === 'arrow' ? toArrow(code, rows) : rows;
  }
}

function readFiles(folder, code, tenant) {
  const options = { bucketUrl: dataFolder(folder, tenant) };
  if (code.files) options.incremental = true;
  if (code.files?.onChange) options.onChange = code.files.onChange;
  let listing = filesystem(options);
  if (code.files?.isFiltered) {
    const allowed = tenant.files.filter((file) => !file.isFilteredOut).map(({ name }) => `${name}.${code.format}`);
    listing = listing.filter(({ name }) => allowed.includes(name));
  }
  const reader = code.format === 'csv' ? readCsv : readJsonl;
  // A JSON Lines file without rows is empty.
  return listing.pipe(reader({ emptyFiles: 'noRows', ...(code.files?.mergesByFile && { fileColumn: 'file' }) }));
}

export const readsFiles = (code) => code.format === 'csv' || code.format === 'jsonl';

/** `limit` ends the read early. `onOrder` and `onTransform` are called for each row, and may throw. */
export function buildSource({ folder, code }, tenant, { limit, onOrder, onTransform } = {}) {
  const orders = defineResource(orderOptions(code), (context) => {
    const startValue = usesCursor(code) ? context.incremental.startValue : undefined;
    let rows = readsFiles(code) ? readFiles(folder, code, tenant) : flow(readPages(code, tenant, startValue));
    if (limit) rows = rows.limit(limit);
    if (!onOrder) return rows;
    return rows.map((row) => {
      onOrder();
      return row;
    });
  });

  const transformers = code.transformers.map((name) => {
    const { give, ...options } = TRANSFORMERS[name];
    const orderKey = code.key === 'id' ? 'orderId' : 'orderReference';
    if (name === 'lines') options.mergeKey = code.tenantCount > 1 ? [orderKey, 'tenant'] : orderKey;
    return defineResource({ name, ...options }, (parent) => {
      onTransform?.();
      return give(parent);
    });
  });
  return defineSource({ name: `shop_${tenant.name}` }, [orders, ...transformers]);
}
