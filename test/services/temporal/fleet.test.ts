// One file, since starting a worker costs more than most of the cases.
import { once } from 'node:events';
import { mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { runByHand } from '../../support/by-hand.js';
import { startFleet, stepsIn, textOf, TOKEN } from './support.js';

let it: Awaited<ReturnType<typeof startFleet>>;

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const numbered = <Content>(files: Content[], extension = 'jsonl') =>
  Object.fromEntries(files.map((content, at) => [`${String(at).padStart(3, '0')}.${extension}`, content]));
const soon = { timeout: 20_000, interval: 100 };

/** Each id comes up in several shards, with other lines each time. */
const ordersOf = (file: number, more: (row: number) => object = () => ({})) =>
  range(5).map((row) => ({
    id: (file * 5 + row) % 333,
    file,
    customer: { name: `customer-${file}`, tags: range(file % 3).map((tag) => `tag-${file}-${tag}`) },
    lines: range((file + row) % 4).map((line) => ({
      sku: `sku-${file}-${line}`,
      parts: range(line).map((part) => ({ part, file })),
    })),
    ...more(row),
  }));

/** What differs from shard to shard. */
const disagreements = (file: number) => (row: number) => ({
  id: file * 5 + row - (file % 7 === 0 ? 35 : 0),
  total: file < 60 ? row : file < 120 ? row + 0.5 : file < 140 ? `${row}.25` : 'unknown',
  code: file < 20 ? `c${row}` : row,
  ...(file >= 40 && { flag: file < 100 ? row > 2 : file < 160 ? '2025-03-09' : [row] }),
  ...(file % 50 === 49 && { [`only_${file}`]: file }),
});

beforeAll(async () => {
  it = await startFleet();
  await it.upload('orders', numbered(range(200).map((file) => ordersOf(file))));
  await it.upload('mixed', numbered(range(200).map((file) => ordersOf(file, disagreements(file)))));
  await it.upload(
    'drift',
    numbered([
      [
        { id: 1, value: 1, marker: 'row-value-4471' },
        { id: 2, value: 2 },
      ],
      [
        { id: 3, value: 'three', extra: true },
        { id: 2, value: 4, list: [{ a: 1 }] },
      ],
      [{ id: 4, other: 1, value: 2.5, late: 'x', list: [{ a: 'b' }] }],
    ]),
  );
  await it.upload(
    'dirty',
    numbered([
      '{"id":"a"}\nrow-value-9902\n',
      '{"id":5}\n{"id":"b"}\n{"id":"c"}\n{"id":null}\n',
      '{"id":"c","gone":true}\n',
    ]),
  );
  await it.ready;
});
afterAll(() => it?.close());
afterEach(() => expect.poll(() => it.staged(), soon).toEqual([]));

/** Runs both ways, and gives the fleet's report. */
async function runBoth(resources: string[], options = {}) {
  const [report, expected] = await Promise.all([
    it.fleet.run({ resources, ...options }),
    it.runLocally({ resources, ...options }),
  ]);
  expect(report.tables).toEqual(expected.tables);
  expect(report.resources).toEqual(expected.resources);
  return report;
}

const loadsOf = async (resource: string) =>
  (await it.fleet.query('SELECT load_id FROM _mr_loads WHERE resource = $1', [resource])).length;

async function expectSameState() {
  const FROM_SQL = "('accounts', 'audits')";
  for (const sql of [
    // How far a SQL table looks back, and so which rows it remembers, depends on the server's other transactions.
    `SELECT resource, CASE WHEN resource IN ${FROM_SQL}
       THEN (state::jsonb #- '{cursor,extras}' #- '{ancestors,accounts,cursor,extras}')::text ELSE state END
     FROM X._mr_state WHERE resource NOT IN ('plain', 'paused', 'appended') ORDER BY 1`,
    // A file's entry names the loads that read it, and no two runs share a load id.
    String.raw`SELECT resource, scope, regexp_replace(hash, '\d{8}T\d{9}-\w{18}', 'load', 'g') FROM X._mr_seen
      WHERE scope <> 'undo' AND (resource NOT IN ${FROM_SQL} OR scope NOT LIKE '%rows ') ORDER BY 1, 2, 3`,
  ]) {
    const [fleet, local] = [
      await it.db.query(sql.replace('X', `${it.name}_fleet`)),
      await it.db.query(sql.replace('X', `${it.name}_local`)),
    ];
    expect(fleet.rows).toEqual(local.rows);
  }
}

describe('a nested merge over 200 files gives the tables of a local run', () => {
  test('on three workers, in one commit, with the usual report', async () => {
    const report = await runBoth(['plain']);
    const tables = await it.expectSameTables('plain');
    expect(Object.keys(tables)).toEqual(['plain', 'plain__customer__tags', 'plain__lines', 'plain__lines__parts']);
    expect(tables.plain.rows).toHaveLength(333);
    expect(report).toMatchObject({
      loadIds: [expect.any(String)],
      resources: { plain: { status: 'loaded' } },
      tables: { plain: { rows: 1000 } },
      warnings: [],
    });
    expect(report.peakMemoryBytes).toBeGreaterThan(0);
    expect(await loadsOf('plain')).toBe(1);
    const shards = stepsIn(await it.histories(), 'extract');
    expect(shards).toHaveLength(10);
    expect(new Set(shards.map(({ worker }) => worker)).size).toBe(3);
  });

  test("when shards disagree on a column's type", async () => {
    const report = await runBoth(['mixed']);
    const { mixed } = await it.expectSameTables('mixed');
    expect(mixed.columns).toEqual(
      expect.arrayContaining([
        'total double precision',
        'total__v_text text',
        'code text',
        'flag boolean',
        'flag__v_date date',
      ]),
    );
    expect(report.warnings.map(({ message }) => message)).toContainEqual(expect.stringContaining('"total__v_text"'));
    expect(stepsIn(await it.histories(), 'extract').length).toBeGreaterThan(10);
  });

  test('when a worker is paused past its timeout, and resumed before the commit or after the run', async () => {
    const holds = [it.gate.hold('reading paused'), it.gate.hold('reading appended')].map(async (hold) => {
      const { pid, release } = await hold;
      process.kill(pid, 'SIGSTOP');
      release();
      return pid;
    });
    const committing = it.gate.hold('committing paused');
    const running = it.fleet.run({ resources: ['paused', 'appended'] });
    const [early, late] = await Promise.all(holds);
    const { release } = await committing;
    process.kill(early, 'SIGCONT');
    release();
    await running;
    process.kill(late, 'SIGCONT');
    expect(stepsIn(await it.histories(), 'extract').filter(({ attempt }) => attempt > 1).length).toBeGreaterThanOrEqual(
      2,
    );
    // A worker does one step at a time, so once it has done another, the stale one is over.
    await expect
      .poll(async () => {
        await it.fleet.run({ resources: ['idle'] });
        return stepsIn(await it.histories()).map(({ worker }) => Number.parseInt(worker));
      }, soon)
      .toContain(late);
    await it.expectPlainTables('paused');
    expect(
      await it.fleet.query('SELECT count(*) AS rows, count(DISTINCT (id, file)) AS different FROM appended'),
    ).toEqual([{ rows: 1000, different: 1000 }]);
  });
});

test('other kinds of resource give the tables and the state of a local run, also over stored tables and in a refresh', async () => {
  await it.upload(
    'spellings',
    numbered([[{ userId: 1, a_b: 1 }], [{ user_id: 2, a: { b: 2 } }], [{ 'User ID': 3, userId: 4, a__b: 5 }]]),
  );
  await it.upload('csv', numbered(['n,day,note\n1,2025-03-01,\n', 'n,note,more\n2,x,1.5\n'], 'csv'));
  await it.upload('discordant', numbered(['code\n1\n', 'code\n007\n'], 'csv'));
  await it.upload('fractions', numbered(['up,down\n1,0.5\n', 'up,down\n1.5,2\n'], 'csv'));
  for (const day of [1, 2]) writeFileSync(join(it.folder, `${day}.csv`), `day,place\n${day},here\n`);
  const resources = [
    'spellings',
    'replaced',
    'history',
    'sifted',
    'contracted',
    'routed',
    'first',
    'second',
    'limited',
    'parents',
    'children',
    'csv',
    'discordant',
    'fractions',
    'local',
    'piecewise',
    'numbered',
    'counted',
  ];
  const tables = [
    ...resources.filter((name) => !['routed', 'first', 'second'].includes(name)),
    'kind_0',
    'kind_1',
    'shared',
    '_mr_quarantine',
  ];

  const { warnings } = await runBoth(resources);
  await it.expectSameTables(...tables);
  await expectSameState();
  expect(warnings.filter(({ message }) => message.includes('by one worker'))).toEqual([
    {
      resource: 'discordant',
      message: 'It was read again by one worker, since its shards disagree on the type of the CSV column "code".',
      count: 1,
    },
    { resource: 'counted', message: 'It was read again by one worker, since "counted" changes ctx.state.', count: 1 },
  ]);

  await it.upload('drift', { '000.jsonl': [{ id: 1, value: 'one', marker: 'row-value-4471', fresh: 1 }] });
  await runBoth(['replaced', 'history', 'contracted', 'counted']);
  await runBoth(['first', 'second'], { refresh: true });
  await it.expectSameTables(...tables);
  await expectSameState();
});

test("decimal commas in one shard put another shard's points in doubt, as in a local run", async () => {
  await it.upload('commas', numbered(['id;price;weight\n1;21,5;\n', 'id;price;weight\n2;;1.234\n'], 'csv'));
  await runBoth(['commas']);
  expect((await it.expectSameTables('commas')).commas.columns).toContain('weight text');
});

test("times finer than a microsecond in one shard make another shard's text too, as in a local run", async () => {
  for (const nanos of [0, 1])
    await runByHand(
      `COPY (SELECT TIMESTAMP_NS '2025-03-09 08:15:00.00000000${nanos}' AS "at") TO '${join(it.folder, `${nanos}.parquet`)}'`,
    );
  await runBoth(['nanos']);
  expect((await it.expectSameTables('nanos')).nanos.columns).toContain('at text');
});

describe('cursors', () => {
  test('a cursor and incremental files commit once, and the next run loads only what is new', async () => {
    const resources = ['events', 'arrivals'];
    await it.upload('events', numbered([[{ at: 1 }, { at: 5, n: 1 }], [{ at: 5, n: 2 }], [{ at: 3 }]]));
    await it.upload('arrivals', numbered([[{ n: 1 }], [{ n: 2 }]]));
    await runBoth(resources);
    await expectSameState();
    expect((await runBoth(resources)).loadIds).toEqual([]);

    // The same row again, in another shard than its twin: one of the two is new.
    await it.upload('events', { '003.jsonl': [{ at: 5, n: 1 }, { at: 5, n: 3 }, { at: 2 }] });
    await it.upload('arrivals', { '002.jsonl': [{ n: 3 }], '003.jsonl': [{ n: 4 }] });
    expect((await runBoth(resources, { idempotencyKey: 'second' })).tables).toEqual({
      events: { rows: 2 },
      arrivals: { rows: 2 },
    });
    await it.upload('arrivals', { '004.jsonl': [{ n: 5 }] });
    expect((await runBoth(resources, { idempotencyKey: 'second' })).loadIds).toEqual([]);
    await it.expectSameTables(...resources);
    await expectSameState();
    expect([await loadsOf('events'), await loadsOf('arrivals')]).toEqual([2, 2]);
  });

  test('a local run that commits first is not repeated', async () => {
    const held = it.gate.hold('reading raced');
    const running = it.fleet.run({ resources: ['raced'] });
    const { release } = await held;
    await it.runLocally({ resources: ['raced'] }, 'fleet');
    release();
    expect(await running).toMatchObject({
      loadIds: [],
      warnings: [{ message: expect.stringContaining('another load has committed in its place') }],
    });
    expect(await loadsOf('raced')).toBe(1);
    await it.runLocally({ resources: ['raced'] });
    await it.expectSameTables('raced');
  });

  test('a PostgreSQL table is read in key ranges, and rows that change between two of them are not missed', async () => {
    const table = `${it.name}_accounts`;
    await it.db.query(`
      CREATE TABLE ${table} (id bigint PRIMARY KEY, version int NOT NULL, balance numeric);
      INSERT INTO ${table} SELECT n, n % 100, CASE WHEN n = 3999 THEN 0.123456789012 ELSE n END FROM generate_series(1, 4000) n;
      ANALYZE ${table}`);
    const { warnings } = await runBoth(['accounts', 'audits']);
    expect(stepsIn(await it.histories(), 'extract')).toHaveLength(4);
    expect(warnings).toEqual([expect.objectContaining({ message: expect.stringContaining('4 key ranges') })]);
    expect((await it.expectSameTables('accounts')).accounts.rows).toHaveLength(4000);
    await expectSameState();

    // Three workers have read a range each. The last range will see a later change than the one that they have missed.
    const firsts = [1, 1001, 2001, 3001];
    const held: { first: number; release: () => void }[] = [];
    const holds = firsts.map((first) =>
      it.gate
        .hold(`reading account ${first}`)
        .then(({ release }) => (held.push({ first, release }) > 3 ? release() : undefined)),
    );
    const running = it.fleet.run({ resources: ['accounts', 'audits'], refresh: true });
    await expect.poll(() => held.length, soon).toBe(3);
    const unread = firsts.find((first) => !held.some((each) => each.first === first))!;
    await it.db.query(
      `UPDATE ${table} SET version = 200 WHERE id = ${held[0].first + 1}; UPDATE ${table} SET version = 300 WHERE id = ${unread + 1}`,
    );
    for (const { release } of held) release();
    await Promise.all([running, ...holds]);
    await it.fleet.run({ resources: ['accounts'] });
    expect(await it.fleet.query('SELECT count(*) AS rows, sum(version) AS sum FROM accounts')).toEqual(
      await it.fleet.query(`SELECT count(*) AS rows, sum(version) AS sum FROM public.${table}`),
    );
  });
});

test("a resource that fails gives the local run's error, and Temporal's history holds no row, file name or secret", async () => {
  const resources = ['limited', 'sifted', 'tooBad', 'strict', 'leaky'];
  const [error, expected] = await Promise.all(
    [it.fleet.run({ resources }), it.runLocally({ resources })].map((run) =>
      run.then(
        () => expect.unreachable(),
        (failure) => failure,
      ),
    ),
  );
  const codes = ({ report }: any) =>
    Object.entries<any>(report.resources).map(([name, { status, error }]) => [name, status, error?.code]);
  expect(error).toMatchObject({ name: 'PipelineError', code: 'BAD_ROW' });
  expect(codes(error)).toEqual(codes(expected));
  expect(error.report.resources.strict).toEqual(expected.report.resources.strict);
  expect(error.message).toContain('The token [secret SHOP_TOKEN] may not read row-value-');

  const text = textOf(await it.histories());
  expect(text).toContain('tooBad');
  for (const hidden of ['row-value', '.jsonl', TOKEN, 'minio-test-secret', 'pg-test-password'])
    expect(text).not.toContain(hidden);
  expect([...it.workers.values()].map(({ log }) => log).join()).not.toContain(TOKEN);
});

test("a table that is larger than a worker's storageLimit loads within it", async () => {
  const { peakStorageBytes } = await it.fleet.run({ resources: ['bulky'] });
  expect(await it.fleet.query('SELECT count(DISTINCT id) AS ids, sum(length(noise)) AS bytes FROM bulky')).toEqual([
    { ids: 300, bytes: 30_000_000 },
  ]);
  expect(peakStorageBytes).toBeGreaterThan(2 ** 20);
  expect(peakStorageBytes).toBeLessThanOrEqual(24 * 2 ** 20);
});

test('a second run is refused, and cancelling the first loads nothing and leaves nothing', async () => {
  const stop = new AbortController();
  const held = it.gate.hold('reading cancelled');
  const running = it.fleet.run({ resources: ['cancelled'], signal: stop.signal }).catch((error) => error);
  const { release } = await held;
  await expect.poll(async () => (await it.staged()).length, soon).toBeGreaterThan(20);
  await expect(it.fleet.run()).rejects.toMatchObject({ code: 'ALREADY_RUNNING' });
  stop.abort();
  expect(await running).toMatchObject({ name: 'PipelineError', code: 'ABORTED', report: { loadIds: [] } });
  release();
  expect(await it.staged()).toEqual([]);
  expect(await loadsOf('cancelled')).toBe(0);
});

test('a schedule skips its runs while the last is going', async () => {
  const held = it.gate.hold('reading ticks');
  await it.fleet.schedule({ cron: '0 0 1 1 *', timeZone: 'Europe/Oslo' });
  await it.fleet.schedule({ every: '1s', resources: ['ticks'] });
  const { release } = await held;
  const schedule = it.temporal.schedule.getHandle(it.workflowId);
  await expect
    .poll(async () => (await schedule.describe()).info.numActionsSkippedOverlap, soon)
    .toBeGreaterThanOrEqual(2);
  expect((await schedule.describe()).info.numActionsTaken).toBe(1);
  await it.fleet.unschedule();
  await it.fleet.unschedule();
  release();
  await it.temporal.workflow.getHandle(it.workflowId).result();
  expect(await loadsOf('ticks')).toBe(1);
});

test('the history stays bounded with 100,000 files', async () => {
  // A hundred links to a folder of a thousand, which are quicker to make.
  const [many, one] = ['many', 'one'].map((name) => join(it.folder, name));
  for (const folder of [many, one]) mkdirSync(folder);
  for (const at of range(1000)) writeFileSync(join(one, `${at}`), '');
  for (const at of range(100)) symlinkSync(one, join(many, `${at}`));
  await it.fleet.run({ resources: ['listing'] });
  expect(await it.fleet.query('SELECT count(*) AS rows, count(DISTINCT name) AS names FROM listing')).toEqual([
    { rows: 100_000, names: 100_000 },
  ]);
  const histories = await it.histories();
  expect(stepsIn(histories, 'extract')).toHaveLength(67);
  expect(histories.filter((events) => events.at(-1).workflowExecutionContinuedAsNewEventAttributes)).not.toEqual([]);
  expect(Math.max(...histories.map((events) => events.length))).toBeLessThan(500);
  expect(Math.max(...histories.map((events) => textOf(events).length))).toBeLessThan(2 ** 18);
});

// Last, so that few workers need replacing.
describe('the nested merge also gives the tables of a local run', () => {
  const killed = (held: Promise<{ pid: number }>) => held.then(({ pid }) => process.kill(pid, 'SIGKILL'));

  test('when a worker is killed in the middle of a shard', async () => {
    await Promise.all([
      killed(it.gate.hold('reading killed')).then(() => it.startWorker()),
      it.fleet.run({ resources: ['killed'] }),
    ]);
    await it.expectPlainTables('killed');
    expect(stepsIn(await it.histories(), 'extract').some(({ attempt }) => attempt > 1)).toBe(true);
  });

  test('when the committing worker is killed, inside its transaction and again just after it', async () => {
    const kills = ['committing interrupted', 'committed interrupted'].map((point) => killed(it.gate.hold(point)));
    const [report] = await Promise.all([it.fleet.run({ resources: ['interrupted'] }), ...kills]);
    await it.expectPlainTables('interrupted');
    expect(report).toMatchObject({
      resources: { interrupted: { status: 'loaded' } },
      tables: { interrupted: { rows: 1000 } },
    });
    expect(await loadsOf('interrupted')).toBe(1);
    expect(stepsIn(await it.histories(), 'commit')[0].attempt).toBeGreaterThanOrEqual(3);
  });
});

test('on SIGTERM a worker finishes its step, empties its folder and exits', async () => {
  await it.fleet.run({ resources: ['ticks'] });
  for (const { child } of [...it.workers.values()].slice(1)) if (child.kill('SIGTERM')) await once(child, 'exit');
  const held = it.gate.hold('committing ticks');
  const running = it.fleet.run({ resources: ['ticks'] }).catch((error) => error);
  const { pid, release } = await held;
  const { child, folder } = it.workers.get(pid)!;
  const loads = await loadsOf('ticks');
  child.kill('SIGTERM');
  setTimeout(release, 300);
  expect(await once(child, 'exit')).toEqual([0, null]);
  expect(await loadsOf('ticks')).toBe(loads + 1);
  expect(readdirSync(join(folder, '.millrace'))).toEqual([]);

  // It was the last worker, so nothing sweeps up after a run that is now terminated, until the next one does.
  await it.temporal.workflow.getHandle(it.workflowId).terminate();
  expect(await running).toMatchObject({ code: 'ABORTED', message: expect.stringContaining('was terminated') });
  expect(await it.staged()).not.toEqual([]);
  const stop = new AbortController();
  await Promise.all([
    it.fleet.work({ signal: stop.signal }),
    it.fleet.run({ resources: ['idle'] }).finally(() => stop.abort()),
  ]);
});
