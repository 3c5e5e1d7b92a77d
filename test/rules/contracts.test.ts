import { defineResource, defineSource, filesystem, readCsv } from 'millrace';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { readTables, rowsIn } from '../support/tables.js';

const validator = (validate: (value: any) => unknown) => ({
  '~standard': { version: 1 as const, vendor: 'test', validate: validate as any },
});

test('a discarded row takes its children and its new columns with it, and is counted', async () => {
  const { pipe } = memoryProject();
  const rows = [
    { n: 1, crew: [{ age: 30 }, { age: 'old' }] },
    { extra: 1, crew: [{ age: 40, rank: 'mate' }], tags: ['a'], n: 'x' },
    { n: 3 },
  ];
  const report = await pipe.run(rows, { table: 't', schemaContract: { dataType: 'discard-row' } });
  expect(report.resources.t).toEqual({ status: 'loaded', discardedRows: 2 });
  expect(Object.entries(await readTables(pipe)).map(([name, { columns }]) => [name, Object.keys(columns)])).toEqual([
    ['t', ['n']],
    ['t__crew', ['age']],
  ]);
  expect(await rowsIn(pipe, 't__crew')).toEqual([{ age: 30 }]);
});

test('discard-value keeps the rest of the row, from a file too', async () => {
  const { pipe, write, data } = memoryProject();
  await pipe.run([{ id: 1 }], { table: 't' });
  write('a.csv', 'id,extra\n2,x\n2.5,\n');
  const schemaContract = { columns: 'discard-value', dataType: 'discard-value' } as const;
  const report = await pipe.run(filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv()), {
    table: 't',
    schemaContract,
  });
  expect(report.resources.t).toMatchObject({ discardedValues: 2 });
  expect(await rowsIn(pipe, 't')).toEqual([{ id: 1 }, { id: 2 }, { id: null }]);
});

test('a violation says where it is, and does not block the next run', async () => {
  const { pipe } = memoryProject();
  const run = (rows: object[]) => pipe.run(rows, { table: 't', schemaContract: { columns: 'freeze' } });
  await run([{ id: 1 }]);
  await expect(run([{ id: 2 }, { id: 3, ship: { to: 'Faro' } }])).rejects.toMatchObject({
    code: 'CONTRACT_VIOLATED',
    message: expect.stringContaining('row 2: "ship.to" would be a new column'),
  });
  await run([{ id: 4 }]);
  expect(await rowsIn(pipe, 't')).toEqual([{ id: 1 }, { id: 4 }]);
});

test.each([false, true])(
  "a validator's output loads, and its rejects are quarantined whole and feed no transformer (async: %s)",
  async (isAsync) => {
    const { pipe } = memoryProject();
    const check = (row: any) =>
      row.id > 0
        ? { value: { ...row, ok: true } }
        : { issues: [{ message: 'must be positive', path: [{ key: 'id' }] }] };
    const boats = defineResource(
      { name: 'boats', validate: validator(isAsync ? async (row) => check(row) : check), onBadRow: 'quarantine' },
      () => [{ id: 1 }, { id: -2, crew: ['a'] }],
    );
    const trips = defineResource({ name: 'trips', from: boats }, (boat) => [{ boat: boat.id }]);
    const { loadIds, resources } = await pipe.run(defineSource({ name: 'fleet' }, [boats, trips]));
    expect(resources.boats).toEqual({ status: 'loaded', quarantinedRows: 1 });
    expect([await rowsIn(pipe, 'boats'), await rowsIn(pipe, 'trips')]).toEqual([[{ id: 1, ok: true }], [{ boat: 1 }]]);
    expect(await pipe.query('SELECT * EXCLUDE _mr_id FROM _mr_quarantine')).toEqual([
      {
        pipeline: 'test',
        source: 'fleet',
        resource: 'boats',
        position: 'row 2',
        reason: 'It fails validation: "id": must be positive.',
        row: '{"id":-2,"crew":["a"]}',
        _mr_load_id: loadIds[0],
      },
    ]);
  },
);

test('lines that cannot be read and values that do not fit share one quarantine and one maxBadRows', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', 'id,name\n1,a\n2,b,surplus\nx,c\n4,d\n');
  const run = (maxBadRows: number) =>
    pipe.run(filesystem({ bucketUrl: data, fileGlob: '*' }).pipe(readCsv()), {
      table: 't',
      columns: { id: { type: 'bigint' } },
      onBadRow: 'quarantine',
      maxBadRows,
    });
  await expect(run(1)).rejects.toMatchObject({ code: 'BAD_ROW', message: expect.stringContaining('maxBadRows') });
  expect(await readTables(pipe)).toEqual({});
  await run(2);
  expect(await rowsIn(pipe, 't')).toEqual([
    { id: 1, name: 'a' },
    { id: 4, name: 'd' },
  ]);
  expect(await pipe.query(`SELECT position[-6:] AS line FROM _mr_quarantine ORDER BY 1`)).toEqual([
    { line: 'line 3' },
    { line: 'line 4' },
  ]);
});

test('a key that a validator describes has its column while it is null, and takes its type from its first value', async () => {
  const nullable = (schema: object) => ({ anyOf: [schema, { type: 'null' }] });
  const place = { type: 'object', properties: { city: { type: 'string' } }, additionalProperties: false };
  const properties = {
    id: { type: 'integer' },
    rating: nullable({ type: 'number' }),
    place: nullable(place),
    tags: { type: 'array' },
  };
  const { '~standard': standard } = validator((row) => ({ value: row }));
  const validate = { '~standard': { ...standard, jsonSchema: { output: () => ({ type: 'object', properties }) } } };
  const options = { table: 't', validate, writeDisposition: 'merge', primaryKey: 'id' };
  const { pipe } = memoryProject();

  await pipe.run([{ id: 1, rating: null, place: null, tags: ['a'] }], options);
  expect(await pipe.query('SELECT id, rating, place__city FROM t')).toEqual([
    { id: 1, rating: null, place__city: null },
  ]);

  const rated = { id: 1, rating: 4.5, place: { city: 'Oslo' }, tags: ['a'] };
  await pipe.run([rated], options);
  expect(await rowsIn(pipe, 't')).toEqual([{ id: 1, rating: 4.5, place__city: 'Oslo' }]);
  expect((await pipe.verify([rated], options)).matches).toBe(true);
  const { tags: _tags, ...untagged } = rated;
  expect((await pipe.verify([untagged], options)).matches).toBe(false);
});
