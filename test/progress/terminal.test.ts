// What a terminal shows, by way of a real emulator.
import xterm from '@xterm/headless';
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { fileURLToPath } from 'node:url';
import { expect, onTestFinished, test, vi } from 'vitest';
import { tempFolder } from '../support/project.js';

function start(program: string, columns?: number, env = {}) {
  const terminal = new xterm.Terminal({ cols: columns || 200, rows: 40, convertEol: true, allowProposedApi: true });
  const options = {
    cwd: tempFolder(),
    silent: true,
    execArgv: [],
    env: { ...process.env, TERM: 'xterm', COLUMNS: String(columns ?? ''), ...env },
  };
  const child = fork(fileURLToPath(new URL('program.mjs', import.meta.url)), [program], options);
  onTestFinished(() => void child.kill('SIGKILL'));
  const closed = once(child, 'close');
  let written = '';
  child.stderr.setEncoding('utf8').on('data', (text) => ((written += text), terminal.write(text)));
  const screen = () =>
    Array.from({ length: 40 }, (_, row) => terminal.buffer.active.getLine(row).translateToString(true))
      .join('\n')
      .trimEnd();
  return {
    child,
    written: () => written,
    cue: () => child.send('go'),
    shows: (pattern: RegExp) => vi.waitFor(() => (expect(screen()).toMatch(pattern), screen()), { timeout: 60_000 }),
    async end() {
      const [status] = await closed;
      await new Promise<void>((resolve) => terminal.write('', resolve));
      return {
        status,
        lines: screen()
          .split('\n')
          .filter((line) => !line.startsWith('  advice')),
      };
    },
  };
}

test('the bar follows the run, makes way for other output, and leaves only the summary', async () => {
  const run = start('talkative', 80);
  await run.shows(
    /^shop {2}█{12}░{12} {2}2\/4 resources {2}0:\d\d\n. orders {2}extracting {2}1,500 rows {2}[\d,.]+ rows\/s$/,
  );
  run.cue();
  // No event comes during a load, and the clock still moves.
  await run.shows(/yes\nshop .*\n. orders {2}loading {2}1,500 rows {2}for 0:(?!00)\d\d$/);
  run.cue();
  const { status, lines } = await run.end();
  expect(status).toBe(0);
  expect(lines.slice(0, 7)).toEqual([
    'orders: from the source',
    'from the program',
    'Go on? yes',
    expect.stringMatching(/^shop: loaded 1,505 rows/),
    '  users       2',
    '  orders  1,500',
    '  later       3',
  ]);
  expect(lines.join('')).not.toMatch(/[█░]/);
});

test.each([12, 40])('long and wide names take two lines of %i columns', async (columns) => {
  const run = start('wide', columns);
  await run.shows(columns === 40 ? /^倉庫.*0:\d\d\n. 注文.*… {2}extracting {2}1,500 rows$/ : /^倉.*\n. .*ext.*$/);
  expect(run.written()).not.toContain('\x1b[2J');
});

test('a terminal that gives no size counts as 80 columns', async () => {
  await start('long', 0).shows(/^shop {2}0:\d\d\n. orders {2}extracting {2}1,500 rows {2}.* rows\/s$/);
});

test('two runs at once have lines of their own', async () => {
  const run = start('two', 100);
  await run.shows(/^first .*\n. first_rows .*1,500.*\nsecond .*\n. second_rows .*1,500.*$/);
  run.cue();
  expect((await run.end()).lines.join('\n')).not.toMatch(/extracting|loading|0:\d\d/);
});

test('a killed run cannot leave the cursor hidden', async () => {
  const run = start('long', 80);
  await run.shows(/extracting/);
  run.child.kill('SIGKILL');
  await run.end();
  expect(run.written()).not.toContain('\x1b[?25l');
});

test.each([
  ['a terminal', 80, {}],
  ['a log', undefined, {}],
  ['JSON', undefined, { MILLRACE_PROGRESS: 'json' }],
])('no timer for %s keeps the process alive', async (_, columns, env) => {
  // Node's status for a top-level await that can never settle.
  expect((await start('stuck', columns, env).end()).status).toBe(13);
});

test.each([
  ['off a terminal', undefined, {}],
  ['on a dumb one', 200, { TERM: 'dumb' }],
])('%s, a long run gets plain lines', async (_, columns, env) => {
  const run = start('long', columns, env);
  await run.shows(/^shop \[0:\d\d\] extracting orders, 1,500 rows, [\d,.]+ rows\/s$/m);
  run.cue();
  expect((await run.end()).status).toBe(0);
  expect(run.written()).not.toMatch(/[\x1b\r]/);
});
