import type { Destination } from 'millrace';
import { randomBytes } from 'node:crypto';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { project } from './project.js';

/** `query` and `queryArrow` refuse what writes, also while a run has the destination open. */
export function testReadOnlyQueries(openDestination: () => Destination | Promise<Destination>): void {
  test('a statement that writes is refused, after a run and during one', async () => {
    const dataset = `read_${randomBytes(6).toString('hex')}`;
    const { pipe, folder } = project({ destination: await openDestination(), dataset });
    const output = join(folder, 'output');
    const refusedInWords = [
      'DELETE FROM t',
      '/* a /* nested */ comment */ -- and another\n delete from t',
      'UPDATE t SET id = 5',
      'INSERT INTO t (id) VALUES (5)',
      'TRUNCATE t',
      'DROP TABLE t',
      'ALTER TABLE t ADD COLUMN extra INTEGER',
      'CREATE TABLE other AS SELECT 1 AS id',
      'CREATE TEMPORARY TABLE other (id INTEGER)',
      `COPY t TO '${output}'`,
      `ATTACH '${output}'`,
      `EXPORT DATABASE '${output}'`,
      'SET threads = 1',
      'CHECKPOINT',
      'CALL checkpoint()',
      'PRAGMA threads = 1',
      'COMMIT',
    ];
    // Some databases take these for syntax errors.
    const refusedSomehow = [
      'SELECT 1; DELETE FROM t',
      'WITH one AS (SELECT 1) DELETE FROM t',
      'WITH gone AS (DELETE FROM t RETURNING id) SELECT * FROM gone',
      'EXPLAIN ANALYZE DELETE FROM t',
      `EXPLAIN (ANALYZE) COPY t TO '${output}'`,
      `WITH saved AS (COPY t TO '${output}') SELECT 1`,
      'SELECT * INTO other FROM t',
    ];

    async function expectRefusals(): Promise<void> {
      for (const method of ['query', 'queryArrow'] as const) {
        for (const sql of refusedInWords)
          await expect(pipe[method](sql), sql).rejects.toMatchObject({
            code: 'QUERY_FAILED',
            message: expect.stringContaining('only reads'),
          });
        for (const sql of refusedSomehow)
          await expect(pipe[method](sql), sql).rejects.toMatchObject({ code: 'QUERY_FAILED' });
      }
    }
    async function* secondRun(): AsyncGenerator<{ id: number }> {
      await expectRefusals();
      yield { id: 2 };
    }

    await pipe.run([{ id: 1 }], { table: 't' });
    await expectRefusals();
    await pipe.run(secondRun(), { table: 't' });
    const sql = `-- DELETE;\n(SELECT id, 'it''s; DELETE' AS "a;b" FROM t ORDER BY id); `;
    expect(await pipe.query(sql)).toEqual([1, 2].map((id) => ({ id, 'a;b': "it's; DELETE" })));
    expect(existsSync(output)).toBe(false);
  });
}
