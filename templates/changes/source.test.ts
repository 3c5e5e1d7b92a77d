import { expect, test } from 'vitest';
import { databaseChanges } from './source.js';

// A load would leave a replication slot on the server, so this only checks the options.
test('the options suit PostgreSQL, and a database without such a log is refused', () => {
  expect(() => databaseChanges('postgres://reader@db.example.com/shop')).not.toThrow();
  expect(() => databaseChanges('sqlite:shop.db')).toThrow(/PostgreSQL/);
});
