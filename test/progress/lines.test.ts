import { defineResource, defineSource } from 'millrace';
import { afterEach, expect, test, vi } from 'vitest';
import { memoryProject } from '../support/project.js';

afterEach(() => void vi.useRealTimers().restoreAllMocks());

function capture() {
  const write = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
  return () =>
    write.mock.calls
      .map(([text]) => String(text))
      .join('')
      .split('\n')
      .slice(0, -1);
}

test('false is silent', async () => {
  const lines = capture();
  await memoryProject().pipe.run(defineResource({ name: 'users' }, ({ log }) => (log('hello'), [{ id: 1 }])));
  expect(lines()).toEqual([]);
});

test('a log has a line every five seconds, and none once the run is over', async () => {
  vi.useFakeTimers({ toFake: ['setInterval', 'clearInterval'] });
  const lines = capture();
  const { pipe } = memoryProject({ progress: 'log' });
  await pipe.run([{ id: 1 }], { table: 'quick' });
  expect(lines()).toEqual([expect.stringMatching(/^test: loaded 1 row into/), '  quick  1']);

  pipe.events$.subscribe((event) => event.type === 'progress' && vi.advanceTimersByTime(11_000));
  const broken = defineResource({ name: 'broken' }, () => Promise.reject(new Error('No')));
  await expect(
    pipe.run(defineSource({ name: 'api' }, [broken, defineResource({ name: 'slow' }, () => [[{ id: 1 }, { id: 2 }]])])),
  ).rejects.toThrow('No');
  vi.advanceTimersByTime(60_000);
  const status = expect.stringMatching(
    /^test \[\d+:\d\d\] 1\/2 resources done, extracting slow, 2 rows, .*\/s, 1 failed$/,
  );
  expect(lines().slice(2)).toEqual([
    status,
    status,
    expect.stringMatching(/^test: 1 resource failed, loaded 2 rows/),
    '  slow  2',
    '  failed: broken',
  ]);
});

test('JSON has an object a line, little progress, and the exact count before the stage ends', async () => {
  const lines = capture();
  const { pipe } = memoryProject({ progress: 'json', pageSize: 10 });
  const all = [];
  pipe.events$.subscribe((event) => all.push(event));
  const report = await pipe.run(
    defineResource({ name: 'orders' }, function* ({ log }) {
      log('two\nlines');
      for (let page = 0; page < 200; page++) yield Array.from({ length: 10 }, (_, id) => ({ id }));
    }),
  );
  const events = lines().map((line) => JSON.parse(line));
  const isProgress = ({ type }) => type === 'progress';
  const stamp = { time: expect.stringMatching(/^\d{4}-.*Z$/), pipeline: 'test' };
  expect(events.filter((event) => !isProgress(event))).toEqual(
    all.filter((event) => !isProgress(event)).map((event) => ({ ...stamp, ...event })),
  );
  expect(all.filter(isProgress).length).toBe(200);
  expect(events.filter(isProgress).length).toBeLessThanOrEqual(events.at(-1).seconds + 1);
  expect(events[events.findIndex(({ type }) => type === 'stage-finished') - 1]).toMatchObject({
    type: 'progress',
    rows: 2000,
  });
  expect(events.at(-1)).toMatchObject({ type: 'finished', report });
});
