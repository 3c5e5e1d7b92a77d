import { tableFromJSON } from 'apache-arrow';
import { defineResource, defineSource, duckdb } from 'millrace';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { editTrace, enlarge, shop, shopFolder, traceFiles } from './support.js';

/** The line with the destination's path may be of any length. */
const tooWide = (out: string) => out.split('\n').filter((line) => line.length > 80 && !line.includes('.duckdb'));
const advice = (kind: string) => ({
  kind,
  resource: 'orders',
  finding: `Finding ${kind} ${'goes on and on '.repeat(9)}to its end.`,
  change: `Change ${kind}.`,
});

test('the last run, without its destination', async () => {
  const { pipe, cli, json, file, workDir } = shopFolder();
  await pipe.run([{ id: 1 }], { table: 'earlier' });
  await pipe.run(shop());
  rmSync(file);
  const { status, out } = await cli('trace');
  expect(status).toBe(0);
  expect(out).toMatch(
    /^Pipeline shop in\s+duckdb:.*\nRun \S+ at \S+Z: succeeded\n\nTotals\n {2}Time .* 2 resources\n {2}Rows +6 /,
  );
  expect(out).toMatch(/\n {2}orders\n {3}extract .*\n {3}normalize .*\n {3}load /);
  expect(out).toMatch(/\n {2}orders__line_items +append +\d+ +3 /);
  expect(out).toMatch(
    /new table +users\n[^]*Suggested pod\n {2}cpu: [\d.]+, memory: \d+[MG]i, ephemeral-storage: \d+Mi\n$/,
  );
  expect(out).not.toMatch(/earlier|hunter2/);
  expect(tooWide(out)).toEqual([]);
  expect(await json('trace')).toEqual(JSON.parse(readFileSync(traceFiles(workDir)[1], 'utf8')));
});

test('a failed run, whose text cannot steer the terminal', async () => {
  const { pipe, cli } = shopFolder();
  const broken = defineResource({ name: 'bro\x1b[2Jken' }, () =>
    Promise.reject(new Error(`No \x1b[31mway ${'at all '.repeat(30)}`)),
  );
  await expect(pipe.run(defineSource({ name: 'api' }, [broken]))).rejects.toThrow('No');
  const { status, out } = await cli('trace');
  expect(status).toBe(0);
  expect(out).toMatch(/: 1 failure\n[^]*extract .*\n +failed[^]*Failures\n {2}bro\\u001b\[2Jken \(SOURCE_FAILED\)/);
  expect(out).not.toContain('\x1b');
  expect(tooWide(out)).toEqual([]);
  expect((await cli('trace', '--list')).out).toMatch(/failed\n$/);
});

test('a large run fits 80 columns and a few screens, unless all is asked for', async () => {
  const { pipe, cli, workDir } = shopFolder();
  await pipe.run(shop());
  editTrace(traceFiles(workDir)[0], (trace) => (enlarge(trace), (trace.advice = [advice('a')])));
  const { out } = await cli('trace');
  expect(tooWide(out)).toEqual([]);
  expect(out).toMatch(/_day_100\n {3}extract +10m00s +15m00s +123,456,789 [^]*and 190 quicker, shown by --all/);
  expect(out).toMatch(/Advice\n {2}1\. Finding a goes[^]*its end\.\n {5}Try: Change a\./);
  expect(out.split('\n').length).toBeLessThan(100);
  expect((await cli('trace', '--all')).out.match(/^ {2}warehouse\w+\d$/gm)).toHaveLength(200);
});

test('runs are listed newest first, and picked by a part of their id', async () => {
  const { pipe, cli, json, workDir } = shopFolder();
  for (const rows of [[1], [1, 2], [1, 2, 3]]) await pipe.run(rows, { table: 'numbers' });
  const runs = await json('trace', '--list');
  expect(runs.map(({ rows }) => rows)).toEqual([3, 2, 1]);
  expect((await json('trace', runs[1].runId.slice(-8))).runId).toBe(runs[1].runId);
  expect(await cli('trace', '2')).toMatchObject({ status: 1, error: expect.stringContaining('"2" fits 3 runs') });
  expect(await cli('trace', '../x')).toMatchObject({
    status: 1,
    error: expect.stringContaining('no trace of a run "../x"'),
  });

  writeFileSync(traceFiles(workDir)[1], '{');
  const { out, error } = await cli('trace', '--list');
  expect(out.split('\n').map((line) => line.split(' ')[0])).toEqual(['run', runs[0].runId, runs[2].runId, '']);
  expect(error).toMatch(/^warning: .*cannot be read/);
});

test('a before and after names the settings that differ and the advice that went', async () => {
  const { open, cli, json, workDir } = shopFolder();
  await open().run([1, 2], { table: 'numbers' });
  expect(await cli('trace', '--compare')).toMatchObject({ status: 1, error: expect.stringContaining('Only one run') });
  await open().run([1, 2, 3, 4], { table: 'numbers' });
  await open({ pageSize: 700, storageLimit: '64Mi' }).run([1, 2, 3, 4, 5], { table: 'numbers' });
  editTrace(traceFiles(workDir)[1], (trace) => (trace.advice = [advice('gone'), advice('stays')]));
  editTrace(traceFiles(workDir)[2], (trace) => (trace.advice = [advice('stays')]));

  const { out } = await cli('trace', '--compare');
  expect(out).toMatch(/Settings that differ\n {2}pageSize +50000 +-> +700\n {2}storageLimit +none +-> +64Mi\n\n/);
  expect(out).toMatch(/\n {2}Rows +4 +5 +\+25%\n/);
  expect(out).toMatch(/No longer found\n {2}- Finding gone[^-]*\nAdvice\n {2}1\. Finding stays/);
  expect(tooWide(out)).toEqual([]);

  const [last, middle, first] = (await json('trace', '--list')).map(({ runId }) => runId);
  expect(await json('trace', '--compare', first)).toMatchObject({
    before: { runId: first },
    after: { runId: last },
    settings: [{ name: 'pageSize', before: 50_000, after: 700 }, {}],
  });
  expect((await cli('trace', '--compare', middle, first)).out).toMatch(/settings are the same[^]*Rows +4 +2 +-50%/);
  expect((await cli('trace', '--compare', last)).error).toContain('with itself');
  expect((await cli('trace', first, last)).error).toContain('two with --compare');
});

test('among pipelines, an option or a run id picks one; runs in memory have traces too', async () => {
  const { open, cli, json } = shopFolder();
  expect(await cli('trace')).toMatchObject({
    status: 1,
    error: expect.stringContaining('No run has left a trace in the working folder'),
  });
  await open().run([1], { table: 'numbers' });
  for (let run = 0; run < 2; run++)
    await open({ name: 'scratch', destination: duckdb(':memory:') }).run([1], { table: 'numbers' });
  expect((await cli('trace')).error).toMatch(
    /several pipelines. Add one of:\n +--pipeline scratch\n +--pipeline shop\n$/,
  );
  const runs = await json('trace', '--list', '--pipeline', 'scratch');
  expect(runs).toHaveLength(2);
  expect((await json('trace', runs[1].runId)).pipeline).toBe('scratch');
  expect((await json('trace', '--duckdb', 'shop.duckdb')).pipeline).toBe('shop');
});

test('report writes where it is told, or says why it cannot', async () => {
  const { pipe, cli, folder } = shopFolder();
  await pipe.run(shop());
  expect(await cli('report')).toMatchObject({
    status: 0,
    out: expect.stringMatching(/^Wrote .*millrace-report\.html\n$/),
  });
  expect((await cli('report', '--output', '-')).out).toBe(
    `${readFileSync(join(folder, 'millrace-report.html'), 'utf8')}\n`,
  );
  expect(await cli('report', '--output', 'missing/page.html')).toMatchObject({
    status: 1,
    error: expect.stringMatching(/Cannot write the report: .*missing/),
  });
});

test('the pages that were read by rows', async () => {
  const { pipe, cli } = shopFolder();
  await pipe.run([{ id: 1 }], { table: 'boats' });
  await pipe.run(tableFromJSON([{ id: 'one' }]), { table: 'boats' });
  expect((await cli('trace')).out).toContain(
    'Read by rows\n  boats: 1 Arrow page, since a value does not fit its column\n',
  );
});

test('the rows that were quarantined', async () => {
  const { pipe, cli } = shopFolder();
  await pipe.run([{ id: 1 }, { id: null }], { table: 'boats', primaryKey: 'id', onBadRow: 'quarantine' });
  expect((await cli('trace')).out).toContain('Rows not loaded\n  boats: 1 bad row in _mr_quarantine\n');
  expect((await cli('report', '--output', '-')).out).toContain('1 bad row in _mr_quarantine');
});
