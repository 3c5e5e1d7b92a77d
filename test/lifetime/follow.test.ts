import { metrics } from '@opentelemetry/api';
import { defineResource } from 'millrace';
import { defineChangeSource } from 'millrace/connector';
import { setTimeout } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';

test('follow() runs a source again, also after it has failed, until the signal aborts', async () => {
  const { pipe } = memoryProject();
  const stop = new AbortController();
  let calls = 0;
  const ticks = defineResource({ name: 'ticks', writeDisposition: 'append' }, () => {
    if (++calls === 2) throw new Error('The connection was lost');
    if (calls === 4) stop.abort();
    return [{ call: calls }];
  });
  const listeners = process.listenerCount('SIGTERM');
  await pipe.follow(ticks, { every: '1ms', signal: stop.signal });
  expect(await pipe.query('SELECT call FROM ticks ORDER BY call')).toEqual([{ call: 1 }, { call: 3 }]);
  expect(process.listenerCount('SIGTERM')).toBe(listeners);
});

test('a log is opened once, and each reading starts at the last checkpoint', async () => {
  const { pipe } = memoryProject();
  const stop = new AbortController();
  let openings = 0;
  const log = defineChangeSource<number>({
    name: 'counter',
    open() {
      openings++;
      return {
        *read(position = 0) {
          if (position === 3) return;
          yield { operation: 'insert', table: { name: 'counts' }, rows: [{ n: position }] };
          yield { operation: 'checkpoint', position: position + 1 };
        },
        acknowledge(position) {
          if (position === 3) stop.abort();
        },
      };
    },
  });
  await pipe.follow(log, { every: '200ms', signal: stop.signal });
  expect(await pipe.query('SELECT n FROM counts ORDER BY n')).toEqual([{ n: 0 }, { n: 1 }, { n: 2 }]);
  expect(openings).toBe(1);
});

test('it rejects with a failure that cannot pass, and refuses data that cannot be read again', async () => {
  const { pipe } = memoryProject();
  const keyless = defineResource({ name: 't', writeDisposition: 'merge', primaryKey: 'id' }, () => [{ n: 1 }]);
  await expect(pipe.follow(keyless, { every: '1ms' })).rejects.toMatchObject({ code: 'BAD_ROW' });
  await expect(pipe.follow([{ id: 1 }].values())).rejects.toThrow(/Wrap data in defineResource/);
  await expect(pipe.follow(keyless, { every: '0s' })).rejects.toThrow(/"every"/);
});

/** A log that never ends. It gives what `queue` has, a row for each checkpoint, and otherwise waits. */
function endlessLog() {
  const calls: string[] = [];
  const queue: number[] = [];
  const source = defineChangeSource<number>({
    name: 'endless',
    open({ signal, report }) {
      calls.push('open');
      return {
        async *read(position = 0) {
          for (;;) {
            while (position === queue.length) await setTimeout(5, undefined, { signal });
            const n = queue[position++];
            report.warn(`Read ${n}.`);
            yield { operation: 'insert', table: { name: 'counts' }, rows: [{ n }] };
            yield { operation: 'checkpoint', position };
          }
        },
        close: () => void calls.push('close'),
      };
    },
  });
  return { source, calls, queue };
}

const eventually = (check: () => unknown) => vi.waitFor(check, { timeout: 60_000, interval: 5 });

test('runs hand an open log on, with no row or warning lost, and a stop fails no resource', async () => {
  const { pipe } = memoryProject();
  const { source, calls, queue } = endlessLog();
  const events: any[] = [];
  const count = (wanted: string) => events.filter(({ type }) => type === wanted).length;
  pipe.events$.subscribe((event) => {
    events.push(event);
    // This row arrives between two runs.
    if (event.type === 'finished' && queue.length < 4) queue.push(queue.length);
  });
  const stop = new AbortController();
  const following = pipe.follow(source, { every: '1ms', signal: stop.signal });
  await eventually(() => expect(count('finished')).toBeGreaterThan(4));
  await eventually(async () => expect(await pipe.query('FROM counts')).toHaveLength(4));
  stop.abort();
  await following;
  expect(await pipe.query('SELECT n FROM counts ORDER BY n')).toEqual(queue.map((n) => ({ n })));
  expect(calls).toEqual(['open', 'close']);
  expect([count('warning'), count('failed')]).toEqual([4, 0]);
});

test('a log that has failed is opened again at the stored position, after waits that double', async () => {
  const { pipe } = memoryProject();
  const stop = new AbortController();
  const openedMs: number[] = [];
  const source = defineChangeSource<number>({
    name: 'flaky',
    open() {
      const attempt = openedMs.push(performance.now());
      return {
        *read(position = 0) {
          if (position === 1) return;
          yield { operation: 'insert', table: { name: 'counts' }, rows: [{ attempt }] };
          if (attempt < 4) throw new Error('The connection was lost');
          yield { operation: 'checkpoint', position: 1 };
        },
        acknowledge: () => stop.abort(),
      };
    },
  });
  await pipe.follow(source, { every: '100ms', signal: stop.signal });
  expect(await pipe.query('SELECT attempt FROM counts')).toEqual([{ attempt: 4 }]);
  expect(openedMs[3] - openedMs[2]).toBeGreaterThan(390);
});

test('a log is opened anew when the table lacks a column that the log has given since it opened', async () => {
  const { pipe } = memoryProject();
  const stop = new AbortController();
  const table = { name: 'counts', schemaContract: { columns: 'discard-value' } } as const;
  const typed = (...keys: string[]) => keys.map((key) => ({ key, type: { type: 'bigint' } }) as const);
  let openings = 0;
  const source = defineChangeSource<number>({
    name: 'growing',
    open({ hasStoredColumn }) {
      hasStoredColumn('counts', 'n');
      if (++openings === 3) stop.abort();
      return {
        *read(position = 0) {
          const fields = position === 0 ? typed('n') : typed('n', 'added');
          if (position < 2)
            yield { operation: 'insert', table, fields, rows: [position ? { n: 2, added: 1 } : { n: 1 }] };
          yield { operation: 'checkpoint', position: Math.min(position + 1, 2) };
        },
      };
    },
  });
  await pipe.run(source);
  await pipe.follow(source, { every: '5ms', signal: stop.signal });
  expect(openings).toBe(3);
});

test('lag is reported after a commit and while the log is quiet, and its gauge rises in between', async () => {
  const { pipe } = memoryProject();
  let collect: any;
  const gauge = { addCallback: (callback: unknown) => (collect = callback) };
  metrics.setGlobalMeterProvider({ getMeter: () => ({ createObservableGauge: () => gauge }) } as any);
  onTestFinished(() => metrics.disable());
  const readGauge = () => {
    const observe = vi.fn();
    collect({ observe });
    return observe.mock.calls[0];
  };
  const HOUR = 3600;
  let isQuiet = false;
  const source = defineChangeSource<number>({
    name: 'late',
    open: () => ({
      *read(position = 0) {
        if (position === 0) yield { operation: 'insert', table: { name: 'counts' }, rows: [{ n: 1 }] };
        const time = new Date(Date.now() - (isQuiet ? HOUR : 2 * HOUR) * 1000);
        yield { operation: 'checkpoint', position: position + 1, time };
      },
    }),
  });
  const seen: string[] = [];
  pipe.events$.subscribe((event) => {
    if (event.type === 'committed') seen.push('commit');
    if (event.type === 'lag') seen.push(`${Math.floor(event.seconds / HOUR)}h`);
  });

  await pipe.run(source);
  expect(seen.splice(0)).toEqual(['commit', '2h']);
  const [seconds, attributes] = readGauge();
  expect(Math.floor(seconds / HOUR)).toBe(2);
  expect(attributes).toMatchObject({ 'millrace.resource': 'changes' });
  await eventually(() => expect(readGauge()[0]).toBeGreaterThan(seconds));

  isQuiet = true;
  const stop = new AbortController();
  const following = pipe.follow(source, { every: '200ms', signal: stop.signal });
  await eventually(() => expect(seen.length).toBeGreaterThan(2));
  expect(new Set(seen)).toEqual(new Set(['1h']));
  stop.abort();
  await following;
});
