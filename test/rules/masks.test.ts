import { tableFromArrays } from 'apache-arrow';
import {
  defineResource,
  defineSource,
  duckdb,
  filesystem,
  hashed,
  readCsv,
  readJsonl,
  readParquet,
  versioned,
  type Destination,
  type Mask,
  type Masks,
  type Pipeline,
  type ResourceOptions,
} from 'millrace';
import { defineChangeSource, type ChangePage } from 'millrace/connector';
import { createHmac } from 'node:crypto';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { runInNewContext } from 'node:vm';
import { DuckDBInstance } from '@duckdb/node-api';
import { describe, expect, test } from 'vitest';
import { memoryProject, project, tempFolder } from '../support/project.js';
import { findText, readEverything } from '../support/search.js';
import { readTables, rowsIn } from '../support/tables.js';

const hash = hashed('first key');
const hmac = (text: string) => createHmac('sha256', 'first key').update(text).digest('hex');
const people = (rows: unknown, options: ResourceOptions) =>
  defineResource({ name: 'people', ...options }, () => rows as object[]);
const validator = (validate: (row: any) => any) => ({ '~standard': { version: 1, vendor: 'test', validate } }) as const;

async function writeParquet(query: string) {
  const path = join(tempFolder(), 'people.parquet');
  const instance = await DuckDBInstance.create();
  const connection = await instance.connect();
  await connection.run(`COPY (${query}) TO '${path}'`);
  connection.closeSync();
  instance.closeSync();
  return filesystem({ bucketUrl: join(path, '..') }).pipe(readParquet());
}

test('a value hashes the same on every route, and null stays null', async () => {
  const { pipe, write, data } = memoryProject();
  write('a.csv', 'email,n,phone,id\nåsa@x.org,12,+4712345678,1\n,,,2\n');
  write('a.jsonl', '{"email":"åsa@x.org","n":12,"phone":"+4712345678"}\n{"email":null}\n');
  const row = { email: 'åsa@x.org', n: 12, phone: '+4712345678' };
  const routes = {
    rows: [row, { email: null }],
    arrow: tableFromArrays({ email: [row.email, null], n: [12, null], phone: [row.phone, null] }),
    csv: filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv()),
    jsonl: filesystem({ bucketUrl: data, fileGlob: '*.jsonl' }).pipe(readJsonl()),
    parquet: await writeParquet(
      `FROM (VALUES ('åsa@x.org', 12::DECIMAL(9,2), '+4712345678'), (NULL, NULL, NULL)) t(email, n, phone)`,
    ),
  };
  const mask = { email: hash, n: hash, phone: hash };
  for (const [name, rows] of Object.entries(routes)) {
    for (let run = 0; run < 2; run++) await pipe.run(people(rows, { table: name, mask, writeDisposition: 'replace' }));
    expect(await rowsIn(pipe, name), name).toMatchObject([
      { email: hmac('åsa@x.org'), n: hmac('12'), phone: hmac('+4712345678') },
      { email: null, n: null, phone: null },
    ]);
  }
  expect(hash(new Date('2025-01-01'))).toBe(hmac('2025-01-01T00:00:00Z'));
  expect(hash({ b: [1n, 'x'], a: true, c: null })).toBe(hmac('{"a":true,"b":[1,"x"]}'));
});

test('the other columns of a file keep their types and values', async () => {
  const file = await writeParquet(`
    SELECT 'a@x.org' AS email, 33 AS age, 9007199254740993 AS id, 1.10::DECIMAL(30,12) AS price, uuid '00000000-0000-0000-0000-000000000001' AS u,
      TIMESTAMP_NS '2025-01-01 00:00:00.123456789' AS "at", TIMESTAMPTZ '2025-01-01 00:00:00.123456Z' AS instant, '2024-01-01' AS text,
      '{"n": 1.00000000000000000001}'::JSON AS doc, MAP {'k': 1} AS map, [{'x': 0.1::FLOAT}] AS items, '\\xFF'::BLOB AS bytes, NULL::DATE AS day`);
  const load = async (mask?: Masks) => {
    const { pipe } = memoryProject();
    await pipe.run(people(file, { mask }));
    const { email: _email, age: _age, ...columns } = (await readTables(pipe)).people!.columns;
    const [{ email, age, ...others }] = (await rowsIn(pipe, 'people')) as [any];
    return {
      masked: { email, age },
      rest: { columns, others, items: await pipe.query('SELECT x FROM people__items') },
    };
  };
  const { rest } = await load();
  expect(await load({ email: hash, age: null })).toEqual({ masked: { email: hmac('a@x.org'), age: null }, rest });
  expect(await load({ email: (text: string) => text.slice(2), age: (age: number) => age - (age % 10) })).toEqual({
    masked: { email: 'x.org', age: 30 },
    rest,
  });
});

test("a mask reaches every spelling of its key, in objects, lists and JSON, and leaves the source's rows alone", async () => {
  const { pipe } = memoryProject();
  const rows = [
    {
      homeAddress: { Street: 'a', city: 'Oslo' },
      cards: [{ number: 'b' }, [{ NUMBER: 'c' }]],
      raw: { ssn: 'd', n: 1 },
    },
    { home_address: new Map([['street', 'e']]), 'home_address.street': 'f', home_address__street: 'g' },
  ];
  const before = structuredClone(rows);
  const mask = { 'home_address.street': hash, 'cards.number': hash, 'raw.ssn': null };
  await pipe.run(people(rows, { mask, columns: { raw: { type: 'json' } } }));
  expect(rows).toEqual(before);
  const stored = inspect(await readTables(pipe), { depth: 9 });
  for (const value of 'abcefg')
    expect([stored.includes(hmac(value)), stored.includes(`'${value}'`)]).toEqual([true, false]);
  expect((await rowsIn(pipe, 'people'))[0]).toMatchObject({ home_address__city: 'Oslo', raw: { ssn: null, n: 1 } });
});

test('a typed source that lacks a masked key stops, and an untyped one warns', async () => {
  const { pipe } = memoryProject();
  const renamed = await writeParquet(`SELECT 'a@x.org' AS e_mail, {'ssn': 1} AS ids`);
  const load = (rows: unknown, mask: Masks) => pipe.run(people(rows, { mask }));
  await expect(load(renamed, { email: hash })).rejects.toThrow(/no such key.*Did you mean "e_mail"/);
  await expect(load(renamed, { 'ids.snn': hash })).rejects.toThrow('no such key');
  const mapped = renamed.map((row: any) => ({ mail: row.e_mail }));
  await expect(load(mapped, { e_mail: hash })).rejects.toThrow('no such key');
  expect(await readTables(pipe)).toEqual({});
  await load(mapped, { mail: hash });
  expect((await rowsIn(pipe, 'people'))[0]!.mail).toBe(hmac('a@x.org'));
  expect((await load([{ n: null }], { mail: hash })).warnings).toMatchObject([
    { message: expect.stringContaining('no row') },
  ]);
});

test.for([{ emial: 'a@x.org' }, { contact: { email: 'a@x.org' } }])(
  'a mask that misses %j stops the load',
  async (row) => {
    const { pipe } = memoryProject();
    await expect(pipe.run(people([row], { mask: { email: hash } }))).rejects.toThrow(
      'No row has the masked key "email"',
    );
    expect(await readTables(pipe)).toEqual({});
  },
);

test("a source's mask serves the resources that have its key, and stops one that loses it", async () => {
  const { pipe } = memoryProject();
  const run = (columns: Record<string, string[]>) =>
    pipe.run(
      defineSource({ name: 'shop', mask: { email: hash }, writeDisposition: 'replace' }, [
        people(tableFromArrays({ ...columns, ssn: ['1'] }), { mask: { ssn: null } }),
        defineResource({ name: 'items' }, () => tableFromArrays({ sku: ['a'] })),
      ]),
    );
  expect((await run({ email: ['a'] })).warnings).toEqual([]);
  await expect(run({ mail: ['a'] })).rejects.toThrow('millrace drop --column people.email');
  expect(await rowsIn(pipe, 'people')).toEqual([{ email: hmac('a'), ssn: null }]);
});

test('validate sees the clear values, and its output is masked', async () => {
  const { pipe } = memoryProject();
  const validate = validator(({ email, n }) => {
    if (!email.includes('@')) return { issues: [{ message: `${email} is no address`, path: ['email'] }] };
    return n < 0 ? { issues: [{ message: 'too small', path: ['n'] }] } : { value: { email: email.toLowerCase(), n } };
  });
  const rows = [
    { email: 'A@x.org', n: 1 },
    { email: 'nobody', n: 1 },
    { email: 'b@x.org', n: -1 },
  ];
  await pipe.run(people(rows, { mask: { email: hash }, validate, onBadRow: 'quarantine' }));
  expect(await rowsIn(pipe, 'people')).toEqual([{ email: hmac('a@x.org'), n: 1 }]);
  expect(await pipe.query('SELECT reason, "row" FROM _mr_quarantine ORDER BY position')).toEqual([
    {
      reason: expect.stringContaining('"email": the message is left out'),
      row: expect.stringContaining(hmac('nobody')),
    },
    { reason: expect.stringContaining('too small'), row: expect.stringContaining(hmac('b@x.org')) },
  ]);
});

test("a reader's warnings and errors quote no cell", async () => {
  const { pipe, write, data } = memoryProject();
  const load = (text: string, mask?: Masks) => {
    write('a.csv', text);
    const file = filesystem({ bucketUrl: data }).pipe(readCsv());
    return pipe.run(people(file, { mask, writeDisposition: 'replace' })).catch((error: unknown) => error);
  };
  for (const text of ['id,pay\n1,"$7,531.00"\n2,"$7,531.50"\n', '2025-01-02,7,531.5\n2025-01-03,7,531.5\n']) {
    expect(inspect(await load(text), { depth: 4 })).toContain('7,531');
    const said = inspect(await load(text, { pay: (pay: string) => pay.length }), { depth: 4 });
    expect([said.includes('[masked]'), said.includes('7,531')]).toEqual([true, false]);
  }
});

test.each<[ResourceOptions, string]>([
  [{ mask: { At: hash }, incremental: { cursor: 'at' } }, '"cursor" needs its values'],
  [{ mask: { meta: null }, incremental: { cursor: 'meta.at' } }, '"cursor" needs its values'],
  [{ mask: { id: () => 'x' }, primaryKey: 'id' }, 'Use hashed(secret)'],
  [{ mask: { id: hash }, columns: { id: { type: 'bigint' } } }, 'Remove its "type"'],
  [{ mask: { id: undefined } }, 'must be hashed(secret), null or a function'],
  [{ mask: { id: hashed } }, 'needs a secret'],
])('refuses %j', async (options, message) => {
  await expect(memoryProject().pipe.run(people([], options))).rejects.toThrow(message);
});

test('plain objects stop when a masked key goes and a new one comes, until that is masked or declared', async () => {
  const { pipe } = memoryProject();
  await pipe.run(people([{ id: 1, email: 'a' }], { mask: { email: hash } }));
  await pipe.run(people([{ id: 2 }], { mask: { email: hash } }));
  const renamed = [{ id: 3, contact: { mail: 'b' }, tier: 1 }];
  await expect(pipe.run(people(renamed, { mask: { email: hash } }))).rejects.toThrow('gained "contact.mail", "tier"');
  await pipe.run(people(renamed, { mask: { email: hash, 'contact.mail': hash }, columns: { tier: {} } }));
  expect((await rowsIn(pipe, 'people')).map((row) => row.contact__mail)).toEqual([null, null, hmac('b')]);
});

describe('a mask that changes', () => {
  const ROWS = [
    { id: 1, at: 1, ssn: 11 },
    { id: 2, at: 2, ssn: 22 },
  ];
  const MERGE = { writeDisposition: 'merge', primaryKey: 'id', incremental: { cursor: 'at' } } as const;

  test.each<[string, Masks | undefined, Masks | undefined, ResourceOptions]>([
    ['is added', undefined, { ssn: hash }, MERGE],
    ['is removed', { ssn: hash }, undefined, { ...MERGE, incremental: undefined }],
    ['of a key gets another secret', { id: hash }, { id: hashed('second key') }, MERGE],
    ['is added under append', undefined, { ssn: null }, { incremental: { cursor: 'at' } }],
  ])('stops the run when it %s, and a refresh cures that', async (_, before, after, options) => {
    const [{ pipe }, fresh] = [memoryProject(), memoryProject().pipe];
    await pipe.run(people(ROWS, { ...options, mask: before }));
    const stored = await rowsIn(pipe, 'people');
    const changed = people(ROWS, { ...options, mask: after });
    await expect(pipe.run(changed)).rejects.toThrow(/the mask of .* still holds .*resources: \['people'\] and refresh/);
    expect(await rowsIn(pipe, 'people')).toEqual(stored);
    await pipe.run(changed, { refresh: true });
    await pipe.run(changed);
    await fresh.run(changed);
    expect(await rowsIn(pipe, 'people')).toMatchObject(await rowsIn(fresh, 'people'));
  });

  // The test runner would rewrite a function that is given as code.
  const compile = (code: string, scope = 1) => runInNewContext(code, { k: scope });
  const BAND =
    "(pay) => { /* 7 */ const top = pay > 1000 ? true : undefined; return top ? 'high' : `${String(pay).replace(/\\d/g, '#')}/${k}`; }";
  const runWith = (pipe: Pipeline, mask: Mask) => pipe.run(people(ROWS, { ...MERGE, mask: { ssn: mask } }));

  test.each([
    ['a constant that no sample reaches', compile(BAND.replace('1000', '1001'))],
    ['an operator', compile(BAND.replace('pay >', 'pay <'))],
    ['a value outside its code', compile(BAND, 2)],
    ['its version', versioned(2, compile(BAND))],
  ])('stops the run when a function changes in %s', async (_, changed) => {
    const { pipe } = memoryProject();
    await runWith(pipe, compile(BAND));
    await expect(runWith(pipe, changed)).rejects.toThrow('the mask of "ssn" was changed');
  });

  const lookUp = {
    'an object': (rare: string) => {
      const bands: Record<string, string> = { x91: rare };
      return (ssn: string) => bands[ssn] ?? 'other';
    },
    'a Map among some rules': (rare: string) => {
      const rules = { bands: new Map([['x91', rare]]) };
      return (ssn: string) => rules.bands.get(ssn) ?? 'other';
    },
    'a list that a helper reads': (rare: string) => {
      const shown = [rare];
      const isShown = (ssn: string) => shown.includes(ssn);
      return (ssn: string) => (isShown(ssn) ? ssn : 'other');
    },
  };

  test.each(Object.entries(lookUp))('stops the run when only its lookup table changes: %s', async (_, makeMask) => {
    const { pipe } = memoryProject();
    await runWith(pipe, makeMask('x92'));
    await runWith(pipe, makeMask('x92'));
    await expect(runWith(pipe, makeMask('x93'))).rejects.toThrow('the mask of "ssn" was changed');
  });

  test('goes on when a function only fills a cache', async () => {
    const { pipe } = memoryProject();
    const [known, counts] = [new Map(), {} as Record<string, number>];
    const mask = (ssn: unknown) => {
      counts[typeof ssn] = (counts[typeof ssn] ?? 0) + 1;
      if (!known.has(ssn)) known.set(ssn, 'hidden');
      return known.get(ssn);
    };
    await runWith(pipe, mask);
    await expect(runWith(pipe, mask)).resolves.toBeDefined();
  });

  test('goes on when a function is minified, and a version settles one that is rewritten', async () => {
    const { pipe } = memoryProject();
    await runWith(pipe, compile(BAND));
    await runWith(pipe, compile('e=>(e>1e3?!0:void 0)?"high":String(e).replace(/\\d/g,"#")+"/"+k'));
    const rewritten = compile(BAND.replace('.replace(', '.replaceAll('));
    await expect(runWith(pipe, rewritten)).rejects.toThrow('versioned(1, …)');
    await runWith(pipe, versioned(1, rewritten));
    await runWith(pipe, versioned(1, compile(BAND)));
    await expect(runWith(pipe, versioned(2, rewritten))).rejects.toThrow('was changed');
  });

  test('gives a replaced CSV column its own type once it is removed', async () => {
    const { pipe, write, data } = memoryProject();
    write('a.csv', 'id,ssn\n1,11\n');
    const file = filesystem({ bucketUrl: data }).pipe(readCsv());
    for (const mask of [{ ssn: hash }, undefined]) await pipe.run(people(file, { writeDisposition: 'replace', mask }));
    expect(await rowsIn(pipe, 'people')).toEqual([{ id: 1, ssn: 11 }]);
  });

  test('is followed under replace, from null, and for a key that is new or gone', async () => {
    const { pipe } = memoryProject();
    const ssns = async (table: string) => (await rowsIn(pipe, table)).map(({ ssn }) => ssn);
    const replace = (mask?: Masks) => pipe.run(people(ROWS, { table: 'snap', writeDisposition: 'replace', mask }));
    await replace();
    expect((await replace({ ssn: hash })).warnings).toMatchObject([
      { message: expect.stringContaining('unmasked before') },
    ]);
    expect(await ssns('snap')).toEqual([hmac('11'), hmac('22')]);
    await replace();
    expect(await ssns('snap')).toEqual([11, 22]);

    await pipe.run(people(ROWS, { ...MERGE, mask: { ssn: null } }));
    await pipe.run(people(ROWS, { ...MERGE, mask: { ssn: hash } }));
    await pipe.run(people([{ id: 3, at: 3, email: 'a' }], { ...MERGE, mask: { email: hash } }));
    expect(await ssns('people')).toEqual([hmac('11'), hmac('22'), null]);
    await expect(pipe.run(people([{ id: 4, at: 4, ssn: 44 }], { ...MERGE, mask: { email: hash } }))).rejects.toThrow(
      'the mask of "ssn" was removed',
    );
  });

  test("stops a transformer that missed its parent's refresh", async () => {
    const { pipe } = memoryProject();
    const source = (mask: Masks) => {
      const parent = people(ROWS, { ...MERGE, mask });
      const visits = defineResource({ name: 'visits', from: parent, mask }, (row: any) => [{ id: row.id }]);
      return [parent, visits];
    };
    await pipe.run(source({ id: hash }));
    expect(await rowsIn(pipe, 'visits')).toMatchObject([{ id: hmac('1') }, { id: hmac('2') }]);
    const changed = source({ id: hashed('second key') });
    await pipe.run(changed, { refresh: true, resources: ['people'] });
    await expect(pipe.run(changed)).rejects.toThrow("resources: ['visits']");
    await pipe.run(changed, { refresh: true, resources: ['visits'] });
    await pipe.run(changed);
    expect(await pipe.query('FROM visits JOIN people USING (id)')).toHaveLength(2);
    expect(await rowsIn(pipe, 'visits')).toHaveLength(2);
  });
});

test("a change log's rows, patches, deletes and moved keys are masked alike", async () => {
  const { pipe } = memoryProject();
  const log = (secret: string, position: number, pages: object[]) =>
    defineChangeSource<number>({
      name: 'log',
      open: () => ({
        read: () => [
          ...pages.map((page) => {
            const table = { name: 'people', primaryKey: 'id', mask: { id: hashed(secret), ssn: hashed(secret) } };
            return { table, ...page } as ChangePage<number>;
          }),
          { operation: 'checkpoint', position },
        ],
      }),
    });
  const insert = { operation: 'insert', rows: [1, 2].map((id) => ({ id, ssn: `s${id}`, n: 0 })) };
  await pipe.run(log('first key', 1, [insert]));
  await pipe.run(
    log('first key', 2, [
      { operation: 'delete', rows: [{ id: 1 }] },
      { operation: 'patch', rows: [{ id: 3, ssn: undefined, n: 5 }], previousKeys: [{ id: 2 }] },
    ]),
  );
  expect(await rowsIn(pipe, 'people')).toEqual([{ id: hmac('3'), ssn: hmac('s2'), n: 5 }]);
  await expect(pipe.run(log('second key', 3, [insert]))).rejects.toThrow('the mask of "id" was changed');
});

test('after a quarantine and a failed load, a masked value is in no file, table or output', async () => {
  const CLEAR = 'zq7Kx';
  const { folder, file, open } = project();
  const { write, data } = memoryProject();
  write('a.csv', `id,email,n\n1,csv-${CLEAR},marker-csv\n2,torn-${CLEAR},1,2\n`);
  write('a.jsonl', `{"email":"jsonl-${CLEAR}"}\n{"email": torn${CLEAR}}\n`);
  const options = { mask: { email: hash }, onBadRow: 'quarantine' } as const;
  const cyclic: any = { email: `cyclic-${CLEAR}`, at: 1 };
  cyclic.self = cyclic;
  const rows = [
    { email: `good-${CLEAR}`, at: 1, n: 1 },
    { Email: `bad-${CLEAR}`, at: 1, n: 'marker-bad' },
    { email: `no-cursor-${CLEAR}` },
    cyclic,
  ];
  const parent = people(rows, {
    ...options,
    writeDisposition: 'merge',
    primaryKey: 'email',
    incremental: { cursor: 'at' },
    columns: { n: { type: 'bigint' } },
  });
  const refuse = validator((row) => ({ issues: [{ message: inspect(row), path: Object.keys(row) }] }));
  const source = [
    parent,
    defineResource({ name: 'visits', from: parent, incremental: { cursor: 'n' } }, (row) => [{ n: 1, of: row }]),
    defineResource({ name: 'checked', ...options, validate: refuse }, () => [{ email: CLEAR }]),
    defineResource({ name: 'renamed', ...options, validate: refuse }, () => [{ mail: CLEAR }]),
    defineResource({ name: 'csv', ...options }, () =>
      filesystem({ bucketUrl: data, fileGlob: '*.csv' }).pipe(readCsv()),
    ),
    defineResource({ name: 'jsonl', ...options }, () =>
      filesystem({ bucketUrl: data, fileGlob: '*.jsonl' }).pipe(readJsonl()),
    ),
  ];
  const output: unknown[] = [];
  const run = async (destination: Destination, resources: any) => {
    const pipe = open({ destination });
    pipe.events$.subscribe((event) => output.push(event));
    output.push(await pipe.run(resources).catch((error: unknown) => error));
    return output.at(-1);
  };
  const real = duckdb(file);
  expect(await run(real, source)).toMatchObject({ tables: { people: { rows: 1 } } });
  expect(await open().query('FROM _mr_quarantine')).toHaveLength(7);

  const throwing = people([{ email: CLEAR }], { table: 'x', mask: { email: (text: string) => JSON.parse(text) } });
  expect(await run(real, [throwing])).toMatchObject({ message: expect.stringContaining('threw a SyntaxError') });
  const refusing: Destination = {
    id: real.id,
    abilities: real.abilities,
    isTransient: () => false,
    connect: async (how) => Object.assign(await real.connect(how), { commit: () => Promise.reject(new Error('No')) }),
  };
  write('a.csv', `id,email,n\n1,failed-${CLEAR},marker-failed\n`);
  expect(await run(refusing, [source[4]])).toMatchObject({ code: 'DESTINATION_FAILED' });

  const texts = await readEverything(folder);
  texts.set('output', inspect(output, { depth: 12, maxArrayLength: null, maxStringLength: null }));
  expect(findText(texts, CLEAR)).toEqual([]);
  expect(findText(texts, 'first key')).toEqual([]);
  // The search does see what is there.
  expect(findText(texts, hmac(`bad-${CLEAR}`))).toEqual([file]);
  expect(findText(texts, hmac(`failed-${CLEAR}`))).toEqual([expect.stringMatching(/failed.*\.parquet$/)]);
});
