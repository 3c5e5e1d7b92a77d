import { DuckDBInstance } from '@duckdb/node-api';
import { expect, test } from 'vitest';
import { QueriedRows } from './queried-rows.js';

/** Inserts 5,000 rows piece by piece into a database that runs short past `maxRows` in one statement. */
async function insertWithRoomFor(maxRows: number, whenShort = 'ROLLBACK') {
  const connection = await (await DuckDBInstance.create(':memory:')).connect();
  const select = async (sql: string) => (await connection.runAndReadAll(sql)).getRowObjectsJS();
  await connection.run('CREATE TABLE t (id BIGINT, _mr_load_id VARCHAR, _mr_id UUID)');
  const dataset: any = {
    dialect: { quoteName: (name) => `"${name}"` },
    table: (name) => name,
    database: { dropCache() {} },
    select,
    checkpoint() {},
    async run(sql) {
      await connection.run('BEGIN');
      const isShort = (await connection.run(sql)).rowsChanged > maxRows;
      await connection.run(isShort ? whenShort : 'COMMIT');
      if (isShort) throw new Error('Out of Memory Error: failed to allocate');
    },
  };
  const table: any = {
    name: 't',
    columns: [{ name: 'id', type: 'bigint' }],
    async *queries() {
      // The rows come in no order.
      for (const range of ['0, 3000', '3000, 5000'])
        yield { query: `SELECT id, 'a', id::UHUGEINT::UUID AS _mr_id FROM range(${range}) r(id) ORDER BY hash(id)` };
    },
  };
  await new QueriedRows(dataset, undefined as any, {} as any, { maxCopyBytes: 0, commitsPieces: true }).insert(table);
  return select('SELECT count(*)::INT AS rows, count(DISTINCT id)::INT AS ids FROM t');
}

test.each([5000, 2500, 300])('with room for %d rows at a time, each row goes in once', async (maxRows) => {
  expect(await insertWithRoomFor(maxRows)).toEqual([{ rows: 5000, ids: 5000 }]);
});

test('a shortage that the smallest slice does not mend is passed on', async () => {
  await expect(insertWithRoomFor(100)).rejects.toThrow('Out of Memory');
});

test('rows that had committed before the shortage are not inserted again', async () => {
  await expect(insertWithRoomFor(2500, 'COMMIT')).rejects.toThrow('Out of Memory');
});
