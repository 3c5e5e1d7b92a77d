// What each side must agree on after a workload: row counts and exact sums, table by table.

const cents = (column) => `sum(round(${column} * 100)::BIGINT)`;
const text = (column) => `sum(hash(${column}))`;
const instant = (column) => `sum(epoch_us(${column}))`;
const totals = (table, ...sums) => `SELECT count(*), ${sums.join(', ')} FROM ${table}`;

const events = (customerId, isGift, createdAt) => [
  totals('events', 'sum(id)', `sum(${customerId})`, cents('amount'), 'sum(quantity)', `count_if(${isGift})`, instant(createdAt), 'count(note)',
    ...['email', 'city', 'status', 'note'].map(text)),
];
const snakeCaseEvents = events('customer_id', 'is_gift', 'created_at');
const fromFiles = { baseline: events('customerId', 'isGift', 'createdAt'), millrace: snakeCaseEvents };
const fromObjects = { baseline: snakeCaseEvents, millrace: snakeCaseEvents };
const items = [totals('items', 'sum(id)', text('name'))];

export const QUERIES = {
  tiny: { baseline: items, millrace: items },
  csv: fromFiles,
  parquet: fromFiles,
  nested: {
    baseline: [
      totals('orders', 'sum(id)', cents('total'), instant('createdAt'), 'sum(customer_id)', text('city')),
      totals('tags', text('value'), 'sum(position)'),
      totals('line_items', text('sku'), 'sum(quantity)', cents('unitPrice'), 'sum(id * position)'),
      totals('discounts', text('code'), 'sum(percent)'),
    ],
    millrace: [
      totals('orders', 'sum(id)', cents('total'), instant('created_at'), 'sum(customer__id)', text('customer__address__city')),
      totals('orders__tags', text('value'), 'sum(_mr_list_idx + 1)'),
      totals('orders__line_items AS item JOIN orders ON item._mr_parent_id = orders._mr_id',
        text('sku'), 'sum(quantity)', cents('unit_price'), 'sum(id * (_mr_list_idx + 1))'),
      totals('orders__line_items__discounts', text('code'), 'sum(percent)'),
    ],
  },
  objects: fromObjects,
  merge: fromObjects,
};
