import { SpanStatusCode, trace } from '@opentelemetry/api';
import { InMemorySpanExporter, NodeTracerProvider, SimpleSpanProcessor } from '@opentelemetry/sdk-trace-node';
import { defineResource, defineSource, duckdb, secret } from 'millrace';
import { beforeEach, expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject, project } from '../support/project.js';

const exporter = new InMemorySpanExporter();
new NodeTracerProvider({ spanProcessors: [new SimpleSpanProcessor(exporter)] }).register();
beforeEach(() => exporter.reset());

const spans = () => exporter.getFinishedSpans();
const named = (name: string) => spans().find((span) => span.name === name);
const idOf = (name: string) => named(name).spanContext().spanId;
const rowsBySpan = () => spans().map(({ name, attributes }) => [name, attributes['millrace.rows']]);
const within = (name: string, work: () => Promise<unknown>) =>
  trace.getTracer('app').startActiveSpan(name, (span) => work().finally(() => span.end()));

test("a run is a span under the caller's, with a child for each stage", async () => {
  const { pipe } = memoryProject();
  await within('job', () => pipe.run([{ id: 1, tags: ['a', 'b'] }, { id: 2 }], { table: 'orders' }));
  expect(rowsBySpan()).toEqual([
    ['extract orders', 2],
    ['normalize orders', undefined],
    ['load orders', 4],
    ['run test', 4],
    ['job', undefined],
  ]);
  expect(spans().map((span) => span.parentSpanContext?.spanId)).toEqual([
    ...Array(3).fill(idOf('run test')),
    idOf('job'),
    undefined,
  ]);
  expect(named('load orders').attributes).toMatchObject({
    'millrace.stage': 'load',
    'millrace.resource': 'orders',
    'millrace.load_id': pipe.lastTrace.loadIds[0],
  });
  expect(spans().filter(({ status }) => status.code === SpanStatusCode.ERROR)).toEqual([]);
});

test('runs at the same time keep their own parents', async () => {
  await Promise.all(
    ['a', 'b'].map((name) =>
      within(`job ${name}`, () => memoryProject({ name }).pipe.run([{ id: 1 }], { table: name })),
    ),
  );
  for (const name of ['a', 'b'])
    expect([`load ${name}`, `run ${name}`].map((each) => named(each).parentSpanContext.spanId)).toEqual([
      idOf(`run ${name}`),
      idOf(`job ${name}`),
    ]);
});

test('each piece of a resource that commits in pieces has its own rows', async () => {
  const pages = [[{ id: 1 }, { id: 2 }], [{ id: 3 }]];
  await memoryProject().pipe.run(pages, {
    table: 'log',
    incremental: { cursor: 'id', rowOrder: 'asc', commitEvery: 2 },
  });
  expect(rowsBySpan().filter(([name]) => name !== 'normalize log')).toEqual([
    ['extract log', 2],
    ['load log', 2],
    ['extract log', 1],
    ['load log', 1],
    ['run test', 3],
  ]);
});

test('rows are counted for resources that share a name, and for those that commit together', async () => {
  const sourceOf = (name: string, rows: number[]) =>
    defineSource({ name }, [defineResource({ name: 'users', table: name }, () => rows)]);
  await memoryProject().pipe.run([sourceOf('eu', [1, 2]), sourceOf('us', [1, 2, 3])]);
  const together = defineSource({ name: 'api' }, [
    defineResource({ name: 'a' }, () => [1]),
    defineResource({ name: 'b' }, () => [1, 2, 3]),
  ]);
  await memoryProject({ chunkedLoad: false }).pipe.run(together);
  expect(rowsBySpan().filter(([name]) => String(name).startsWith('extract'))).toEqual([
    ['extract eu.users', 2],
    ['extract us.users', 3],
    ['extract a', 4],
  ]);
});

test('a failure marks its stage and the run, without the secret in its message', async () => {
  vi.stubEnv('SPAN_TOKEN', 'open-sesame');
  onTestFinished(() => void vi.unstubAllEnvs());
  const broken = defineResource({ name: 'broken' }, () => Promise.reject(new Error(`Refused ${secret('SPAN_TOKEN')}`)));
  await expect(
    memoryProject().pipe.run(
      defineSource({ name: 'api' }, [broken, defineResource({ name: 'users' }, () => [{ id: 1 }])]),
    ),
  ).rejects.toThrow('Refused');
  const failed = spans().filter(({ status }) => status.code === SpanStatusCode.ERROR);
  expect(failed.map(({ name, attributes }) => [name, attributes['error.type']])).toEqual([
    ['extract broken', 'SOURCE_FAILED'],
    ['run test', 'SOURCE_FAILED'],
  ]);
  for (const { status } of failed) expect(status.message).toContain('Refused [secret SPAN_TOKEN]');
  expect(named('load users').attributes['millrace.rows']).toBe(1);
});

test('an aborted run ends the spans that were open', async () => {
  const stop = new AbortController();
  const endless = function* () {
    for (;;) yield (stop.abort(), [{ id: 1 }]);
  };
  await expect(memoryProject().pipe.run(endless(), { table: 'orders', signal: stop.signal })).rejects.toMatchObject({
    code: 'ABORTED',
  });
  expect(spans().map(({ name, attributes }) => [name, attributes['error.type']])).toEqual([
    ['extract orders', 'ABORTED'],
    ['run test', 'ABORTED'],
  ]);
});

test('a retry is an event of its stage, and a query makes no span', async () => {
  const { file, open } = project();
  const real = duckdb(file);
  const busy = new Error('Busy');
  const connect = async (options) => {
    const client = await real.connect(options);
    vi.spyOn(client, 'commit').mockRejectedValueOnce(busy);
    return client;
  };
  const pipe = open({ destination: { ...real, connect, isTransient: (error) => error === busy } });
  await pipe.run([{ id: 1 }], { table: 'orders' });
  await pipe.query('SELECT 1');
  expect(spans()).toHaveLength(4);
  expect(named('load orders').events).toMatchObject([
    { name: 'retry', attributes: { 'millrace.attempt': 1, message: 'Busy' } },
  ]);
});
