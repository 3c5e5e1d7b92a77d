import { sqlDatabase, type SqlDatabaseOptions } from 'millrace';
import { expect, onTestFinished } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { mariadbClient, mariadbDatabase } from '../sql/support.js';

export type Flavour = 'mysql' | 'mariadb';

export const SMALL = `CREATE TABLE t (id int PRIMARY KEY, v varchar(20)); INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c');`;
export const ROWS = 'SELECT id, v FROM t ORDER BY id';

/** SQL for a table of the whole numbers from 1, as the column `n`. */
export const series = (flavour: Flavour, count: number) =>
  flavour === 'mariadb'
    ? `(SELECT seq AS n FROM seq_1_to_${count}) AS numbers`
    : `(WITH RECURSIVE up (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM up WHERE n < ${count}) SELECT n FROM up) AS numbers`;

/** A database of the test's own, a pipeline, and the means to load one into the other and compare them. */
export async function capture(flavour: Flavour, sql: string, shared: Partial<SqlDatabaseOptions> = {}) {
  const on = `${flavour}-binlog` as const;
  const { at, run, name } = await mariadbDatabase(sql, on);
  const { pipe } = memoryProject();
  const source = (more: Partial<SqlDatabaseOptions> = {}) => sqlDatabase({ ...at, changes: true, ...shared, ...more });
  const load = (more?: Partial<SqlDatabaseOptions>) => pipe.run(source(more));
  /** The query must mean the same to both databases. */
  const expectSame = async (query: string) => expect(await pipe.query(query)).toEqual(await run(query));
  return {
    name,
    at,
    run,
    pipe,
    source,
    load,
    expectSame,
    connect: () => mariadbClient(name, on),
    /** Makes a change, loads it and compares. Gives the number of rows that `t` was given, which shows a snapshot. */
    follow: async (change: string, query = ROWS) => {
      await run(change);
      const { tables } = await load();
      await expectSame(query);
      return tables.t?.rows ?? 0;
    },
    /** Changes one of the server's settings until the test ends. */
    setGlobal: async (setting: string, value: string) => {
      const [{ before }] = await run(`SELECT @@global.${setting} AS \`before\``);
      onTestFinished(async () => {
        await run(`SET GLOBAL ${setting} = ${typeof before === 'number' ? before : `'${before}'`}`);
      });
      await run(`SET GLOBAL ${setting} = ${value}`);
    },
  };
}
