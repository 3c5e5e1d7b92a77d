import { tableFromArrays } from 'apache-arrow';
import { filesystem, flow, readCsv, resource, source, transformer } from 'millrace';
import { createEngine, duckdb } from 'millrace/engine';
import { from } from 'rxjs';
import { expect, test } from 'vitest';
import { memoryProject } from '../support/project.js';
import { lastTrace } from '../trace/support.js';

test('a tenant of a decorated class loads from its cursor, with the settings of its source, and reports each field', async () => {
  const { pipe, write, data, workDir } = memoryProject();
  write('visits/2025/a.csv', 'page\n/home\n');
  const asked: string[] = [];

  @source({ name: (shop) => `shop_${shop.tenant}`, pageSize: 7 })
  class Shop {
    constructor(readonly tenant: string) {}

    @resource({
      writeDisposition: 'merge',
      primaryKey: 'id',
      incremental: { cursor: 'updatedAt', initialValue: '2025-01-01T00:00:00Z' },
    })
    async *orders({ incremental }) {
      asked.push(incremental.startValue);
      yield [1, 2].map((id) => ({ id, updatedAt: `2025-02-0${id}T00:00:00Z` }));
    }

    @transformer({ from: 'orders', concurrency: 4 })
    async *shipments(order) {
      yield [{ orderId: order.id }];
    }

    @resource({ writeDisposition: 'replace', pageSize: 9 })
    visits() {
      return filesystem({ bucketUrl: data, fileGlob: 'visits/**/*.csv', filesPerPage: 10 })
        .pipe(readCsv())
        .parallelize();
    }
  }

  const report = await pipe.run(new Shop('north'));
  expect(report).toMatchObject({
    resources: { orders: { status: 'loaded' }, shipments: { status: 'loaded' }, visits: { status: 'loaded' } },
    tables: { orders: { rows: 2 }, shipments: { rows: 2 }, visits: { rows: 1 } },
    warnings: [],
    advice: [],
  });
  expect(report.loadIds).toEqual(
    (await pipe.query('SELECT DISTINCT load_id FROM _mr_loads ORDER BY 1')).map((row) => row.load_id),
  );
  expect(Object.keys(report.stages)).toEqual(['extract', 'normalize', 'load']);
  for (const { seconds } of Object.values(report.stages)) expect(seconds).toBeGreaterThan(0);
  expect(report.peakMemoryBytes).toBeGreaterThan(30e6);
  expect(report.peakStorageBytes).toBeGreaterThan(0);
  expect(lastTrace(workDir).resources.map(({ pageSize }) => pageSize)).toEqual([7, 9]);

  await pipe.run([new Shop('north')]);
  await pipe.run(new Shop('south'), { resources: ['orders', 'shipments'] });
  expect(asked).toEqual(['2025-01-01T00:00:00Z', '2025-02-02T00:00:00Z', '2025-01-01T00:00:00Z']);
});

test('a failure has its name, code and cause, and a report that lastTrace keeps', async () => {
  const { pipe } = memoryProject();
  const cause = new Error('The API is down');
  const error = await pipe.run(Promise.reject(cause), { table: 'orders' }).catch((failure) => failure);
  expect(error).toMatchObject({
    name: 'PipelineError',
    code: 'SOURCE_FAILED',
    message: expect.stringMatching(/orders.*The API is down/),
  });
  expect(error.cause).toBe(cause);
  expect(error.report.resources.orders).toMatchObject({ status: 'failed', error: { code: 'SOURCE_FAILED' } });
  expect(pipe.lastTrace).toEqual(error.report);
});

test('each kind of data takes each kind of item', async () => {
  const arrow = (id: number) => tableFromArrays({ id: BigInt64Array.of(BigInt(id)) });
  const items = () => [{ id: 1 }, [{ id: 2 }], arrow(3), arrow(4).batches[0]];
  const kinds = {
    array: items(),
    iterable: new Set(items()),
    generator: (async function* () {
      yield* items();
    })(),
    promise: Promise.resolve(items()),
    observable: from(items()),
    flow: flow(items()),
  };
  const { pipe } = memoryProject();
  for (const [table, data] of Object.entries(kinds)) {
    await pipe.run(data, { table });
    expect({ table, rows: await pipe.query(`FROM "${table}" SELECT id ORDER BY _mr_id`) }).toEqual({
      table,
      rows: [1, 2, 3, 4].map((id) => ({ id })),
    });
  }
});

test('each unit reads epoch numbers', async () => {
  const { pipe } = memoryProject();
  const columns = Object.fromEntries(['s', 'ms', 'us'].map((unit) => [unit, { type: 'timestamp', unit }]));
  await pipe.run([{ s: 1_741_508_100, ms: 1_741_508_100_123, us: 1_741_508_100_123_456 }], { table: 't', columns });
  expect(await pipe.query('SELECT s, ms, us FROM t')).toEqual([
    { s: '2025-03-09T08:15:00Z', ms: '2025-03-09T08:15:00.123Z', us: '2025-03-09T08:15:00.123456Z' },
  ]);
});

test("the engine alone keeps state under a resource's source, and tells a subscriber until it leaves", async () => {
  const engine = createEngine({
    name: 'jobs',
    destination: duckdb(':memory:'),
    workDir: memoryProject().workDir,
    progress: false,
  });
  const jobs = (tenant: string) => ({
    name: 'jobs',
    source: tenant,
    incremental: { cursor: 'id' },
    data: ({ incremental }) => [{ id: (incremental.startValue ?? 0) + 1 }],
  });
  const committed = [];
  const unsubscribe = engine.subscribe((event) => event.type === 'committed' && committed.push(event.loadId));
  const { loadIds } = await engine.run(jobs('north'));
  unsubscribe();
  await engine.run([jobs('north'), jobs('south')]);
  expect(committed).toEqual(loadIds);
  expect(await engine.query('SELECT id FROM jobs ORDER BY id')).toEqual([{ id: 1 }, { id: 1 }, { id: 2 }]);
});
