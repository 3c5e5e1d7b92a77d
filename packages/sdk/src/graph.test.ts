import { PipelineError, type ResourceContext } from '@millrace/core';
import { createFlow } from '@millrace/streams';
import { tableFromArrays } from 'apache-arrow';
import fc from 'fast-check';
import { once } from 'node:events';
import { setImmediate as turn } from 'node:timers/promises';
import { of, Subject } from 'rxjs';
import { describe, expect, test } from 'vitest';
import { quickOrFull } from '../../../test/support/sweeps.js';
import { compile } from './compile.js';
import { defineResource, defineSource, type Resource } from './define.js';
import { runUnits } from './run-units.test-util.js';

const run = (resources: Resource[], hooks?: Parameters<typeof runUnits>[1]) =>
  runUnits(compile([defineSource({ name: 'test' }, resources)]), hooks);
const upTo = (count: number) => Array.from({ length: count }, (_, index) => index);
const aborted = async (signal: AbortSignal) => signal.aborted || once(signal, 'abort');

describe.each(quickOrFull([500], [500, 50_000]))(
  'a producer of %i pages that never waits leads by at most 64',
  (total) => {
    test.each([
      ['a slow transformer', { a: 'root' }, 'transformer', 1],
      ['a slow sink', { a: 'root' }, 'sink', 1],
      ['a slow transformer, three deep', { a: 'root', b: 'a', c: 'b' }, 'transformer', 4],
      ['a slow sink, three deep', { a: 'root', b: 'a', c: 'b' }, 'sink', 4],
      ['one slow branch of three', { a: 'root', b: 'root', c: 'root' }, 'transformer', 2],
    ] as const)('%s', async (_name, parents, slow, concurrency) => {
      const last = Object.keys(parents).at(-1)!;
      let [produced, consumed, lead] = [0, 0, 0];
      const root = defineResource({ name: 'root' }, function* () {
        while (produced < total) {
          lead = Math.max(lead, ++produced - consumed);
          yield [produced];
        }
      });
      const transformers = Object.entries(parents).map(([name, from]) =>
        defineResource({ name, from, concurrency }, (row) =>
          name === last && slow === 'transformer' ? turn([row]) : [row],
        ),
      );
      await run([root, ...transformers], {
        async write(name, page) {
          if (name !== last || page.kind !== 'rows') return;
          if (slow === 'sink') await turn();
          consumed += page.rows.length;
        },
      });
      expect(consumed).toBe(total);
      expect(lead).toBeLessThanOrEqual(64);
    });
  },
);

test('a transformer that never waits is held back by a slow sink too', async () => {
  let [produced, consumed, lead] = [0, 0, 0];
  const flood = defineResource({ name: 'flood', from: 'root', concurrency: 4 }, function* () {
    for (const index of upTo(500)) {
      lead = Math.max(lead, ++produced - consumed);
      yield [index];
    }
  });
  await run([defineResource({ name: 'root' }, () => upTo(6)), flood], {
    async write(name, page) {
      await turn();
      if (name === 'flood' && page.kind === 'rows') consumed += page.rows.length;
    },
  });
  expect(consumed).toBe(3000);
  expect(lead).toBeLessThanOrEqual(64);
});

const graphs = fc.record({
  pages: fc.array(fc.nat(4), { maxLength: 8 }),
  nodes: fc.array(
    fc.record({
      parent: fc.nat(),
      concurrency: fc.integer({ min: 1, max: 5 }),
      batch: fc.boolean(),
      copies: fc.array(fc.nat(2), { minLength: 1, maxLength: 3 }),
      waits: fc.array(fc.nat(2), { minLength: 1, maxLength: 3 }),
      asPages: fc.boolean(),
    }),
    { minLength: 1, maxLength: 6 },
  ),
  slowSink: fc.boolean(),
});

function build(
  { pages, nodes }: typeof graphs extends fc.Arbitrary<infer Graph> ? Graph : never,
  beforeRow: () => void = () => undefined,
) {
  const life = { open: 0, rootRuns: 0 };
  let next = 0;
  const rootPages = pages.map((size) => upTo(size).map(() => next++));
  const expected: Record<string, number[]> = { n0: rootPages.flat() };
  const resources: Resource[] = [
    defineResource({ name: 'n0' }, async function* () {
      life.rootRuns++;
      life.open++;
      try {
        yield* rootPages;
      } finally {
        await turn();
        life.open--;
      }
    }),
  ];
  for (const [index, { parent, concurrency, batch, copies, waits, asPages }] of nodes.entries()) {
    const [name, from] = [`n${index + 1}`, `n${parent % (index + 1)}`];
    const outputs = (row: number) => upTo(copies[row % copies.length]!).map((copy) => row * 2 + copy);
    expected[name] = expected[from]!.flatMap(outputs);
    resources.push(
      defineResource({ name, from, concurrency, batch }, async function* (input: unknown) {
        life.open++;
        try {
          for (const row of (batch ? input : [input]) as number[]) {
            for (const _ of upTo(waits[row % waits.length]!)) await turn();
            beforeRow();
            if (asPages) yield outputs(row);
            else yield* outputs(row);
          }
        } finally {
          await turn();
          life.open--;
        }
      }),
    );
  }
  return { resources, expected, life };
}

test('random graphs finish with the right rows in the right order', async () => {
  const property = fc.asyncProperty(graphs, async (graph) => {
    const { resources, expected, life } = build(graph);
    const { rows } = await run(resources, { write: () => (graph.slowSink ? turn() : undefined) });
    for (const name of Object.keys(expected)) expect(rows[name] ?? []).toEqual(expected[name]);
    expect(life).toEqual({ open: 0, rootRuns: 1 });
  });
  await fc.assert(property, { seed: 1, numRuns: 300 });
});

test('wherever a random graph fails or is aborted, it rejects with that reason and every generator has closed', async () => {
  const property = fc.asyncProperty(
    graphs,
    fc.nat(12),
    fc.constantFrom('transformer', 'sink', 'abort'),
    async (graph, after, how) => {
      const controller = new AbortController();
      let left = after;
      const trip = () => {
        if (left-- !== 0) return;
        if (how === 'abort') controller.abort(new Error('tripped'));
        else throw new Error('tripped');
      };
      const { resources, life } = build(graph, how === 'sink' ? undefined : trip);
      const outcome = await run(resources, {
        signal: controller.signal,
        write: how === 'sink' ? trip : undefined,
      }).catch((error: Error) => error);
      expect(outcome instanceof Error && outcome.message.includes('tripped')).toBe(left < 0);
      expect(life.open).toBe(0);
    },
  );
  await fc.assert(property, { seed: 2, numRuns: 300 });
});

test.each(['transformer', 'sink'])(
  'a failing %s aborts the signals that the resource and other calls wait on',
  async (culprit) => {
    const closed: string[] = [];
    const waiter = (name: string) =>
      async function* (...parameters: unknown[]) {
        try {
          yield [1];
          await aborted((parameters.at(-1) as ResourceContext).signal);
        } finally {
          closed.push(name);
        }
      };
    const cause = new Error('no such order');
    const failing = defineResource({ name: 'failing', from: 'root' }, async () => {
      await turn();
      if (culprit === 'transformer') throw cause;
      return [1];
    });
    const running = run(
      [
        defineResource({ name: 'root' }, waiter('root')),
        defineResource({ name: 'other', from: 'root' }, waiter('other')),
        failing,
      ],
      {
        write: (name) => (name === 'failing' ? Promise.reject(cause) : undefined),
      },
    );
    await expect(running).rejects.toMatchObject(
      culprit === 'sink'
        ? cause
        : { code: 'SOURCE_FAILED', message: 'Transformer "failing" failed: no such order', cause },
    );
    expect(closed.sort()).toEqual(['other', 'root']);
  },
);

test("a transformer's failure keeps its code and tells where its row came from", async () => {
  const root = defineResource({ name: 'root' }, () =>
    createFlow<number>(async function* () {
      yield { kind: 'rows', rows: [1, 2], locate: (index) => `a.csv, line ${index + 2}` };
    }),
  );
  const child = defineResource({ name: 'child', from: root }, (row) => {
    if (row === 2) throw new PipelineError('NO_FILES', 'Nothing matches.');
  });
  await expect(run([root, child])).rejects.toMatchObject({
    code: 'NO_FILES',
    message: 'Transformer "child" failed on the row from a.csv, line 3: Nothing matches.',
  });
});

test('a failure unsubscribes from an Observable that has gone quiet', async () => {
  const subject = new Subject<number>();
  const running = run([
    defineResource({ name: 'root' }, () => subject),
    defineResource({ name: 'child', from: 'root' }, () => Promise.reject(new Error('broken'))),
  ]);
  while (!subject.observed) await turn();
  subject.next(1);
  await expect(running).rejects.toThrow('broken');
  expect(subject.observed).toBe(false);
});

test('concurrency is reached and not exceeded', async () => {
  let [running, most] = [0, 0];
  const child = defineResource({ name: 'child', from: 'root', concurrency: 4 }, async (row: number) => {
    most = Math.max(most, ++running);
    for (const _ of upTo(3 - (row % 3))) await turn();
    running--;
    return [row];
  });
  expect((await run([defineResource({ name: 'root' }, () => upTo(40)), child])).rows['child']).toEqual(upTo(40));
  expect(most).toBe(4);
});

test('small pages are written together; children see only accepted rows', async () => {
  const keep = (wanted: (row: number) => boolean) => (page: any) => ({ ...page, rows: page.rows.filter(wanted) });
  const { rows, pages } = await run(
    [
      defineResource({ name: 'root' }, () => [upTo(3000)]),
      defineResource({ name: 'child', from: 'root' }, (row) => [row]),
      defineResource({ name: 'pages', from: 'child', batch: true }, (page) => [page]),
    ],
    {
      write: (name, page) => (name === 'child' ? keep((row) => row % 6 === 0)(page) : page),
    },
  );
  expect(rows['pages']).toEqual(upTo(500).map((index) => index * 6));
  expect(pages['child']!.length).toBeLessThan(150);
});

test('a transformer may return nothing, an Observable, Arrow or a Flow, which is not read directly', async () => {
  const results = [
    undefined,
    null,
    of({ n: 1 }),
    tableFromArrays({ n: Int32Array.of(2) }),
    createFlow(async function* ({ hints }) {
      yield { kind: 'rows', rows: [{ direct: hints.isDirect }] };
    }),
  ];
  const { rows, pages } = await run([
    defineResource({ name: 'root' }, () => upTo(5)),
    defineResource({ name: 'child', from: 'root' }, (row: number) => results[row]),
  ]);
  expect(rows['child']).toEqual([{ n: 1 }, { n: 2 }, { direct: false }]);
  expect(pages['child']!.map((page) => page.kind)).toEqual(['rows', 'arrow', 'rows']);
});

test('an Arrow parent gives rows, or its batches under batch: true', async () => {
  const root = defineResource({ name: 'root' }, () => tableFromArrays({ n: Int32Array.of(1, 2) }));
  const { rows } = await run([
    root,
    defineResource({ name: 'rows', from: root }, (row) => [row]),
    defineResource({ name: 'batches', from: root, batch: true }, (batch) => [batch.numRows]),
  ]);
  expect(rows).toMatchObject({ rows: [{ n: 1 }, { n: 2 }], batches: [2] });
});
