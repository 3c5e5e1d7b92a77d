// What each side must agree on after a workload: row counts and exact sums, table by table.

const cents = (column) => `sum(round(${column} * 100)::BIGINT)`;
const text = (column) => `sum(hash(${column}))`;
const instant = (column) => `sum(epoch_us(${column}))`;
const totals = (table, ...sums) => `SELECT count(*), ${sums.join(', ')} FROM ${table}`;

const COLUMNS = { source: ['customerId', 'isGift', 'createdAt'], snake: ['customer_id', 'is_gift', 'created_at'] };
const flat = (table, [customerId, isGift, createdAt], ...more) =>
  totals(
    table,
    'sum(id)',
    `sum(${customerId})`,
    cents('amount'),
    'sum(quantity)',
    `count_if(${isGift})`,
    instant(createdAt),
    'count(note)',
    ...['email', 'city', 'status', 'note'].map(text),
    ...more,
  );

/** Millrace and dlt make the same tables, bar the prefix of their own columns. */
const bySide = (baseline, tool) => ({ baseline, millrace: tool('_mr'), dlt: tool('_dlt') });
const alike = (...queries) => bySide(queries, () => queries);
const fromFiles = (...tables) =>
  bySide(
    tables.map((table) => flat(table, COLUMNS.source)),
    () => tables.map((table) => flat(table, COLUMNS.snake)),
  );
const withParent = (table, parent, own) =>
  `${table} AS item JOIN ${parent} ON item.${own}_parent_id = ${parent}.${own}_id`;

const raggedEvents = (properties) =>
  totals(
    'events',
    'sum(id)',
    instant('"at"'),
    text('kind'),
    cents('amount'),
    'sum(user__id)',
    text('user__geo__city'),
    // The sides order these columns differently.
    text(`list_sort([UNPACK(CAST(COLUMNS('${properties}') AS VARCHAR))])`),
  );

const wideEvents = (table) => totals(table, 'sum(id)', text("COLUMNS('^field')"));

const PLAIN_QUERIES = {
  tiny: alike(totals('items', 'sum(id)', text('name'))),
  csv: fromFiles('events'),
  parquet: fromFiles('events'),
  nested: bySide(
    [
      totals('orders', 'sum(id)', cents('total'), instant('createdAt'), 'sum(customer_id)', text('city')),
      totals('tags', text('value'), 'sum(position)'),
      totals('line_items', text('sku'), 'sum(quantity)', cents('unitPrice'), 'sum(id * position)'),
      totals('discounts', text('code'), 'sum(percent)'),
    ],
    (own) => [
      totals(
        'orders',
        'sum(id)',
        cents('total'),
        instant('created_at'),
        'sum(customer__id)',
        text('customer__address__city'),
      ),
      totals('orders__tags', text('value'), `sum(${own}_list_idx + 1)`),
      totals(
        withParent('orders__line_items', 'orders', own),
        text('sku'),
        'sum(quantity)',
        cents('unit_price'),
        `sum(id * (${own}_list_idx + 1))`,
      ),
      totals('orders__line_items__discounts', text('code'), 'sum(percent)'),
    ],
  ),
  objects: alike(flat('events', COLUMNS.snake)),
  merge: alike(flat('events', COLUMNS.snake)),
  ragged: bySide(
    [
      raggedEvents('^p\\d+$'),
      totals('items', text('sku'), 'sum(quantity)', 'sum(id * position)'),
      totals('labels', text('value'), 'sum(position)'),
    ],
    (own) => [
      raggedEvents('^props__'),
      totals(
        withParent('events__items', 'events', own),
        text('sku'),
        'sum(quantity)',
        `sum(id * (${own}_list_idx + 1))`,
      ),
      totals('events__labels', text('value'), `sum(${own}_list_idx + 1)`),
    ],
  ),
  wide: alike(wideEvents('events')),
  tables: fromFiles(...Array.from({ length: 23 }, (_, at) => `t${at}`)),
  files: fromFiles('events'),
  postgres: alike(
    totals(
      'bench_data.events',
      'sum(hashtextextended(ROW(id, customer_id, email, city, status, amount, quantity, is_gift, created_at, note)::text, 0))',
    ),
  ),
};

/** The baseline runs no user code, so its queries do that code's work. */
const withUserCode = (plain, baseline, tool) => ({
  baseline: [...baseline, ...(plain?.baseline ?? [])],
  millrace: [...tool, ...(plain?.millrace ?? [])],
  dlt: [...tool, ...(plain?.dlt ?? [])],
});
const lineCounts = (table) => totals(table, 'sum(id * lines)');
const countedLines = lineCounts('(SELECT id, count(*) AS lines FROM line_items GROUP BY id)');
const refunds = (table) => totals(table, 'sum(id)', cents('amount'));
const mappedEvents = '(SELECT * REPLACE (upper(email) AS email), amount * quantity AS total FROM events)';

export const QUERIES = {
  mapped: withUserCode(
    undefined,
    [flat(mappedEvents, COLUMNS.source, cents('total'))],
    [flat('events', COLUMNS.snake, cents('total'))],
  ),
  filtered: withUserCode(
    undefined,
    [flat("events WHERE status <> 'returned'", COLUMNS.source)],
    [flat('events', COLUMNS.snake)],
  ),
  transformer: withUserCode(PLAIN_QUERIES.nested, [countedLines], [lineCounts('summaries')]),
  'mapped-nested': withUserCode(PLAIN_QUERIES.nested, [countedLines], [lineCounts('orders')]),
  'filtered-wide': withUserCode(undefined, [wideEvents('events WHERE field2 < 50000')], [wideEvents('events')]),
  'transformer-flat': withUserCode(
    PLAIN_QUERIES.csv,
    [refunds("events WHERE status = 'returned'")],
    [refunds('refunds')],
  ),
  ...PLAIN_QUERIES,
};
