import { defineResource, sqlDatabase, sqlTable, type SqlDatabaseTableOptions } from 'millrace';
import { describe, expect, test } from 'vitest';
import { memoryProject } from '../../support/project.js';
import { failureOf, mysqlDatabase, postgresDatabase, sqliteDatabase, type TestDatabase } from './support.js';

const MERGE = { incremental: { cursor: 'u' } };
const APPEND = { ...MERGE, writeDisposition: 'append' } as const;
const TABLE = `
  CREATE TABLE t (id int PRIMARY KEY, u int NOT NULL, note varchar(10), amount numeric(6,2), n int);
  INSERT INTO t VALUES (1, 1, 'one', 1.25, 10), (2, 2, 'two', 2.5, 20), (3, 3, 'three', 3.75, 30)`;

/** The cursor's values lie further apart than a run looks back for late rows. */
const SPREAD_TABLE = `${TABLE}; UPDATE t SET u = u * 10000`;

/** Loads the table `t` once. */
async function loaded(database: TestDatabase, options: SqlDatabaseTableOptions = MERGE, pipelineOptions = {}) {
  const { pipe } = memoryProject(pipelineOptions);
  const run = (more: SqlDatabaseTableOptions = {}, runOptions = {}) =>
    pipe.run(sqlDatabase({ ...database.at, name: 'db', tables: { t: { ...options, ...more } } }), runOptions);
  const values = async (columns: string, order = '1') =>
    (await pipe.query(`SELECT ${columns} FROM t ORDER BY ${order}`)).map((row) => Object.values(row));
  const typeOf = async (column: string) => (await values(`typeof(${column})`))[0]?.[0];
  await run();
  return { pipe, run, values, typeOf };
}

describe.each([
  { kind: 'PostgreSQL', open: postgresDatabase },
  { kind: 'MySQL', open: mysqlDatabase },
  { kind: 'SQLite', open: sqliteDatabase },
])('$kind', ({ open }) => {
  test('old rows get the values of a renamed column and of a default, and a deleted row stays', async () => {
    const database = await open(SPREAD_TABLE);
    const { run, values } = await loaded(database);
    await database.run(`
      DELETE FROM t WHERE id = 1;
      ALTER TABLE t RENAME COLUMN note TO remark;
      ALTER TABLE t ADD COLUMN tier int DEFAULT 7`);
    const report = await run();
    expect(await values('id, note, remark, tier')).toEqual([
      [1, 'one', null, null],
      [2, null, 'two', 7],
      [3, null, 'three', 7],
    ]);
    expect(report.schemaChanges).toContainEqual({ table: 't', column: 'tier', change: 'new column', to: 'bigint' });
    expect(report.warnings[0]?.message).toContain('from the beginning');
    expect((await run()).tables).toEqual({});
  });

  test('a last column that is dropped and added again is read anew, and one that stays is not', async () => {
    const database = await open(SPREAD_TABLE);
    const merged = await loaded(database);
    const appended = await loaded(database, APPEND);
    await database.run('CREATE INDEX by_note ON t (note)');
    expect((await merged.run()).tables).toEqual({});
    await database.run(`
      ALTER TABLE t DROP COLUMN n;
      ALTER TABLE t ADD COLUMN n int DEFAULT 7;
      INSERT INTO t (id, u, n) VALUES (4, 40000, 8)`);
    await merged.run();
    expect(await merged.values('n', 'id')).toEqual([[7], [7], [7], [8]]);
    await appended.run();
    expect(await appended.values('n', 'id')).toEqual([[10], [20], [30], [8]]);
  });

  test('a column that is added empty reads no row again', async () => {
    const database = await open(TABLE);
    const { run, values } = await loaded(database);
    await database.run(`ALTER TABLE t ADD COLUMN tier int; INSERT INTO t (id, u, tier) VALUES (4, 4, 9)`);
    expect((await run()).tables.t).toEqual({ rows: 1 });
    expect(await values('tier', 'id')).toEqual([[null], [null], [null], [9]]);
  });

  test('an appended table keeps its boundary rows once, while others arrive at that value', async () => {
    const database = await open(TABLE);
    const { run, values } = await loaded(database, APPEND);
    const migrations = ['ADD COLUMN tier int DEFAULT 7', 'DROP COLUMN amount', 'RENAME COLUMN note TO remark'];
    for (const [index, migration] of migrations.entries()) {
      await database.run(`ALTER TABLE t ${migration}; INSERT INTO t (id, u) VALUES (${-index}, 3)`);
      await run();
      await run();
    }
    expect((await values('id')).flat()).toEqual([-2, -1, 0, 1, 2, 3]);
  });

  test('a renamed key stops the table, and each cure works', async () => {
    const database = await open(TABLE);
    const { pipe, run, values } = await loaded(database);
    await database.run('ALTER TABLE t RENAME COLUMN id TO code');
    expect(await failureOf(run())).toMatchObject({
      code: 'SCHEMA_CONFLICT',
      message: expect.stringMatching(/the key is now \("code"\).*a new "table".*refresh: true/),
    });
    expect(await values('id')).toEqual([[1], [2], [3]]);
    await run({}, { resources: ['t'], refresh: true });
    expect(await values('code')).toEqual([[1], [2], [3]]);

    await database.run('ALTER TABLE t RENAME COLUMN code TO serial');
    await run({ table: 't2' });
    expect(await pipe.query('SELECT count(serial) AS n FROM t2')).toEqual([{ n: 3 }]);
  });

  test("onSchemaChange: 'fail' and a frozen contract stop a table, until they are relaxed", async () => {
    const database = await open(SPREAD_TABLE);
    const { run, values } = await loaded(database, { ...MERGE, onSchemaChange: 'fail' });
    await run({ excludeColumns: ['note'] });
    await run();
    await database.run('ALTER TABLE t ADD COLUMN tier int DEFAULT 7');
    expect((await failureOf(run())).message).toContain('the column "tier" was added');
    const frozen = { onSchemaChange: 'follow', schemaContract: { columns: 'freeze' } } as const;
    expect(await failureOf(run(frozen))).toMatchObject({ code: 'CONTRACT_VIOLATED' });
    await run({ ...frozen, schemaContract: { columns: 'discard-value' } });
    await run();
    expect(await values('tier')).toEqual([[7], [7], [7]]);
  });
});

test('a wider type alters the column, and rows are read again only if their values may differ', async () => {
  const database = await postgresDatabase(
    `${TABLE}; ALTER TABLE t ADD day date DEFAULT '2025-01-02', ADD m int DEFAULT 5`,
  );
  const { run, values, typeOf } = await loaded(database);
  await database.run(`
    DELETE FROM t WHERE id = 1;
    ALTER TABLE t ALTER amount TYPE numeric(12,2), ALTER n TYPE numeric, ALTER m TYPE text, ALTER id TYPE text;
    INSERT INTO t VALUES ('x', 4, 'four', 1234567.89, 0.5, '2025-01-03', 'many')`);
  const report = await run();
  expect(report.warnings).toEqual([]);
  expect(report.schemaChanges).toContainEqual({
    table: 't',
    column: 'amount',
    change: 'new type',
    from: 'decimal(6,2)',
    to: 'decimal(12,2)',
  });
  await database.run(`SET TimeZone = 'Europe/Oslo'; ALTER TABLE t ALTER day TYPE timestamptz`);
  await run();
  expect(await values('id, amount, n, m, day')).toEqual([
    ['1', '1.25', '10.000000000', '5', '2025-01-02T00:00:00Z'],
    ['2', '2.50', '20.000000000', '5', '2025-01-01T23:00:00Z'],
    ['3', '3.75', '30.000000000', '5', '2025-01-01T23:00:00Z'],
    ['x', '1234567.89', '0.500000000', 'many', '2025-01-02T23:00:00Z'],
  ]);
  expect(await typeOf('n')).toBe('DECIMAL(38,9)');
});

test('a type that cannot hold the stored values stops a merge, and is taken under replace', async () => {
  const database = await postgresDatabase(TABLE);
  const merged = await loaded(database);
  const replaced = await loaded(database, {});
  await database.run('ALTER TABLE t ALTER note TYPE int USING length(note)');
  expect((await failureOf(merged.run())).message).toContain(`Declare it in "columns" with type: 'text'`);
  await merged.run({ columns: { note: { type: 'text' } } });
  expect(await merged.values('note', 'id')).toEqual([['3'], ['3'], ['5']]);

  await database.run('ALTER TABLE t ALTER id TYPE uuid USING md5(id::text)::uuid, ALTER amount TYPE float8');
  await replaced.run();
  expect(await replaced.values('length(id), note, amount', 'u')).toEqual([
    [36, 3, 1.25],
    [36, 3, 2.5],
    [36, 5, 3.75],
  ]);
});

test('a SQLite table that is rebuilt with other types takes them', async () => {
  const database = await sqliteDatabase(TABLE);
  const { run, values } = await loaded(database);
  await database.run(`
    CREATE TABLE new (id text PRIMARY KEY, u int NOT NULL, note text, amount numeric(12,2), n text);
    INSERT INTO new SELECT * FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t;
    INSERT INTO t VALUES ('x', 4, 'four', 1234567.89, 'many')`);
  await run();
  expect((await values('id, amount, n')).slice(2)).toEqual([
    ['3', '3.75', '30'],
    ['x', '1234567.89', 'many'],
  ]);
});

test('a key that gains a column is followed in one commit, whatever the limit', async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database);
  await database.run(`
    DELETE FROM t WHERE id = 1;
    ALTER TABLE t ADD part int DEFAULT 0, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, part);
    INSERT INTO t (id, u, part) VALUES (2, 4, 1)`);
  const report = await run({ limit: 1, incremental: { cursor: 'u', rowOrder: 'asc', commitEvery: 1 } });
  expect(report.schemaChanges).toContainEqual({ table: 't', change: 'new key', from: '("id")', to: '("id", "part")' });
  await database.run('UPDATE t SET u = 5 WHERE part = 1');
  await run();
  expect(await values('id, part', '1, 2')).toEqual([
    [1, null],
    [2, 0],
    [2, 1],
    [3, 0],
  ]);
});

test.each(['remove', 'mark'] as const)(
  "deletes: '%s' finds the rows that went before the key moved",
  async (deletes) => {
    const database = await postgresDatabase(TABLE);
    const { run, values } = await loaded(database, { ...MERGE, deletes });
    await database.run('DELETE FROM t WHERE id < 3; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD code serial PRIMARY KEY');
    expect((await run()).resources.t).toMatchObject({ deletedRows: 2 });
    if (deletes === 'remove') expect(await values('id')).toEqual([[3]]);
    else expect((await values('_mr_deleted_at IS NULL', 'id')).flat()).toEqual([false, false, true]);
    expect((await run()).loadIds).toEqual([]);
  },
);

test('a bad row stops a change of key, until it is mended', async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database, {
    ...MERGE,
    onBadRow: 'quarantine',
    columns: { n: { nullable: false } },
  });
  await database.run(`
    UPDATE t SET n = NULL WHERE id = 1;
    ALTER TABLE t ADD part int DEFAULT 0, DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, part)`);
  expect((await failureOf(run())).message).toContain('no row can be set aside');
  await database.run('UPDATE t SET n = 5, u = 4 WHERE id = 1');
  await run();
  expect(await values('id, n')).toEqual([
    [1, 5],
    [2, 20],
    [3, 30],
  ]);
});

test('a declared key that the source has outgrown stops the table', async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database, { ...MERGE, primaryKey: 'id' });
  await database.run(`
    ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n);
    INSERT INTO t (id, u, n) VALUES (2, 4, 1)`);
  expect((await failureOf(run())).message).toContain('Make the new key its "primaryKey"');
  await run({ primaryKey: ['id', 'n'] });
  expect((await values('id')).flat()).toEqual([1, 2, 2, 3]);
});

test('a dropped key stops the table, until it is given one', async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database);
  await database.run('ALTER TABLE t DROP CONSTRAINT t_pkey; UPDATE t SET u = 4 WHERE id = 1');
  expect((await failureOf(run())).message).toContain('no longer a primary key');
  await run({ primaryKey: 'id' });
  expect(await values('u')).toEqual([[2], [3], [4]]);
});

test("a cursor's column may be renamed, and no row is lost", async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database);
  await database.run('DELETE FROM t WHERE id = 1; ALTER TABLE t RENAME u TO version');
  await run({ incremental: { cursor: 'version' } });
  expect(await values('version', 'id')).toEqual([[null], [2], [3]]);
});

test('a reading again goes on from its last commit', async () => {
  const database = await postgresDatabase(SPREAD_TABLE);
  const { run, values } = await loaded(database);
  await database.run('ALTER TABLE t ADD tier int DEFAULT 7');
  await run({ limit: 2 });
  expect(await values('tier', 'id')).toEqual([[7], [7], [null]]);
  await run({ limit: 2 });
  expect(await values('tier')).toEqual([[7], [7], [7]]);
});

test('a backfill leaves the reading again to the scheduled run', async () => {
  const database = await postgresDatabase(TABLE);
  const { run, values } = await loaded(database);
  await database.run('ALTER TABLE t ADD tier int DEFAULT 7');
  await run({ incremental: { cursor: 'u', initialValue: 2, endValue: 3 } });
  await run();
  expect(await values('tier')).toEqual([[7], [7], [7]]);
});

test('a function that makes its query from the cursor is called again, with steps after it', async () => {
  const database = await postgresDatabase(TABLE);
  const { pipe } = memoryProject();
  const rows = defineResource({ name: 't', writeDisposition: 'merge', primaryKey: 'id', ...MERGE }, ({ incremental }) =>
    sqlTable({ ...database.at, table: 't', where: `u >= ${Number(incremental.startValue ?? 0)}` }).map((row) => row),
  );
  await pipe.run(rows);
  await database.run('ALTER TABLE t ADD tier int DEFAULT 7, ALTER amount TYPE numeric(12,3)');
  await pipe.run(rows);
  expect(await pipe.query('SELECT DISTINCT tier, typeof(amount) AS type FROM t')).toEqual([
    { tier: 7, type: 'DECIMAL(12,3)' },
  ]);
});

test('a transformer is called again for rows that gain a value, also if a run left it out', async () => {
  const database = await postgresDatabase(TABLE);
  const { pipe } = memoryProject();
  const options = { writeDisposition: 'merge', primaryKey: 'id', columns: { u: { dedupSort: 'desc' } } } as const;
  const rows = defineResource({ name: 't', ...options, ...MERGE }, () => sqlTable({ ...database.at, table: 't' }));
  const tiers = defineResource({ name: 'tiers', from: rows }, ({ id, tier }) => [{ id, tier }]);
  await pipe.run([rows, tiers]);
  await database.run('ALTER TABLE t ADD tier int DEFAULT 7');
  await pipe.run([rows, tiers], { resources: ['t'] });
  await pipe.run([rows, tiers]);
  for (const table of ['t', 'tiers'])
    expect(await pipe.query(`SELECT tier FROM ${table}`)).toEqual([{ tier: 7 }, { tier: 7 }, { tier: 7 }]);
});

test('an appended row is recognized by values of every type, and with a null cursor', async () => {
  const database = await postgresDatabase(`
    CREATE TABLE t (u date, gone int, j jsonb, b bytea, n numeric, f float4, at timestamptz, day date, clock time);
    INSERT INTO t SELECT u::date, 1, j::jsonb, '\\x00ff', 'NaN', 0.1, now(), 'infinity', '10:00:00.5'
    FROM unnest(ARRAY['2025-01-01', NULL]) AS u, unnest(ARRAY['null', '"s"', '{"a": [0.12345678901234567890123]}']) AS j`);
  const { run, values } = await loaded(database, { ...APPEND, incremental: { cursor: 'u', onNull: 'include' } });
  await database.run(`ALTER TABLE t DROP gone; INSERT INTO t (u, j) VALUES ('2025-01-01', '1')`);
  await run();
  await run();
  expect(await values('count(*)')).toEqual([[7]]);
});

test('an appended table stops if only a new column tells an old row from a new one', async () => {
  const database = await postgresDatabase(`CREATE TABLE t (u int, note text); INSERT INTO t VALUES (1, 'a')`);
  const { run, values } = await loaded(database, APPEND);
  await database.run(`ALTER TABLE t RENAME note TO remark; INSERT INTO t VALUES (1, 'b')`);
  expect((await failureOf(run())).message).toContain('could be appended twice');
  await run({}, { refresh: true });
  expect(await values('remark')).toEqual([['a'], ['b']]);
});

test("a column that becomes text has the source's text, whatever type it was stored in", async () => {
  const database = await mysqlDatabase(`${SPREAD_TABLE}; ALTER TABLE t ADD flag tinyint(1) DEFAULT 1`);
  const { run, values } = await loaded(database);
  for (const change of ['amount int', 'flag text', 'amount text']) {
    await database.run(`ALTER TABLE t MODIFY ${change}`);
    await run();
  }
  expect((await values('amount, flag', 'id'))[0]).toEqual(['1', '1']);
});

test('in MySQL, a column that takes the name of its dropped neighbour is read again', async () => {
  const database = await mysqlDatabase(`${SPREAD_TABLE}; ALTER TABLE t ADD n_new int DEFAULT 7`);
  const { run, values } = await loaded(database);
  await database.run('ALTER TABLE t DROP n; ALTER TABLE t RENAME COLUMN n_new TO n');
  await run();
  expect(await values('n')).toEqual([[7], [7], [7]]);
});

test('a masked or excluded column does not load in the clear under a new name', async () => {
  const database = await postgresDatabase(TABLE);
  const { pipe } = memoryProject();
  const run = (excludeColumns: string[], mask: Record<string, null> = { note: null }) =>
    pipe.run(sqlDatabase({ ...database.at, defaults: { ...MERGE, excludeColumns, mask } }));
  await run(['amount']);
  await database.run('ALTER TABLE t RENAME amount TO salary');
  expect((await failureOf(run(['amount']))).message).toContain('the excluded column "amount" is gone');
  await database.run('ALTER TABLE t RENAME note TO old_note; ALTER TABLE t ADD note text');
  expect((await failureOf(run(['salary']))).message).toContain('the masked column "note" was renamed to "old_note"');
  await run(['salary'], { note: null, old_note: null });
  expect(JSON.stringify(await pipe.query('SELECT * EXCLUDE (_mr_id, _mr_load_id) FROM t'))).not.toMatch(/one|1\.25/);
});

test('a table that was loaded with no record of its catalog is compared with its stored columns', async () => {
  const database = await postgresDatabase(TABLE);
  const { pipe } = memoryProject();
  const options = { name: 't', writeDisposition: 'merge', primaryKey: 'id', ...MERGE } as const;
  const table = sqlTable({ ...database.at, table: 't' });
  // Rows that a generator hands on come with no description.
  await pipe.run(
    defineResource(options, async function* () {
      yield* table;
    }),
  );
  await database.run('ALTER TABLE t ADD tier int DEFAULT 7, ALTER n TYPE text');
  await pipe.run(defineResource(options, () => table));
  expect(await pipe.query('SELECT n, tier FROM t WHERE id = 1')).toEqual([{ n: '10', tier: 7 }]);
});
