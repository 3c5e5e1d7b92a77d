import { defineResource, duckdb, secret } from 'millrace';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { inspect } from 'node:util';
import { afterEach, expect, onTestFinished, test, vi } from 'vitest';
import { memoryProject, project, tempFolder } from '../support/project.js';

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

const shown = (value) => inspect(value, { depth: 10, showHidden: true });
const failureOf = (pending) =>
  pending.then(
    () => expect.unreachable(),
    (error) => error,
  );

function given(name, value) {
  vi.stubEnv(name, value);
  return secret(name);
}

test('it comes from the environment, else a named file, else .env', () => {
  const folder = tempFolder();
  const before = process.cwd();
  process.chdir(folder);
  onTestFinished(() => process.chdir(before));
  writeFileSync('.env', '\uFEFFMY_KEY="from dot env"\r\nOTHER=1\r\n');
  expect(secret('MY_KEY')).toBe('from dot env');
  writeFileSync('key.txt', 'from a file\r\n');
  vi.stubEnv('MY_KEY_FILE', join(folder, 'key.txt'));
  expect(secret('MY_KEY')).toBe('from a file');
  expect(given('MY_KEY', 'from the environment')).toBe('from the environment');
});

test('a missing one names what to set, and a value given for a name is not repeated', () => {
  expect(() => secret('MILLRACE_TEST_ABSENT')).toThrow(
    /Set the environment variable MILLRACE_TEST_ABSENT, add .* to \.env, set MILLRACE_TEST_ABSENT_FILE/,
  );
  vi.stubEnv('MILLRACE_TEST_ABSENT_FILE', join(tempFolder(), 'none'));
  expect(() => secret('MILLRACE_TEST_ABSENT')).toThrow('which is missing or empty');
  expect(() => secret('pa$$ word')).toThrow(/^secret\(\) takes the name of a secret[^$]*$/);
});

test.each(['log', 'json'] as const)(
  'it stays out of %s progress, events, the report, the working folder and the error',
  async (progress) => {
    const token = given('API_TOKEN', 'tok/en+"zebra" 1');
    const written = vi.spyOn(process.stderr, 'write').mockReturnValue(true);
    const { pipe, workDir } = memoryProject({ progress });
    const events: unknown[] = [];
    pipe.events$.subscribe((event) => events.push(event));
    const client = { headers: { authorization: `Bearer ${token}` }, status: 401 };
    const calls = defineResource({ name: 'calls' }, function* ({ log }) {
      log(
        `GET /?key=${encodeURIComponent(token)} ${new URLSearchParams({ token }).toString()} ${JSON.stringify(token)}`,
      );
      yield [{ id: 1 }];
      const inner = new AggregateError([new Error(token), token], 'all failed');
      throw Object.assign(new Error(`refused ${token}`, { cause: inner }), {
        client,
        url: new URL(`http://localhost/?key=${encodeURIComponent(token)}`),
      });
    });
    const error = await failureOf(pipe.run(calls));
    const files = readdirSync(workDir, { recursive: true, encoding: 'utf8' })
      .map((name) => join(workDir, name))
      .filter((path) => statSync(path).isFile());
    for (const output of [
      error,
      error.report,
      events,
      written.mock.calls,
      files.map((path) => readFileSync(path, 'utf8')),
    ]) {
      expect(shown(output)).toContain('[secret API_TOKEN]');
      expect(shown(output)).not.toContain('zebra');
    }
    expect(error.cause.client.status).toBe(401);
    expect(client.headers.authorization).toContain(token);
  },
);

test('it stays out of warnings', async () => {
  const token = given('KEY_TOKEN', 'okapi');
  const report = await memoryProject().pipe.run([{ [`${token} a`]: 1, [`${token}-a`]: 2 }], { table: 't' });
  expect(report.warnings[0]!.message).toContain('[secret KEY_TOKEN]');
  expect(shown(report.warnings)).not.toContain(token);
});

test("a URL's password is hidden alone, decoded, and as basic authorization", async () => {
  given('DATABASE_URL', 'postgres://app:ibex%40home@db/shop');
  const basic = Buffer.from('app:ibex@home').toString('base64');
  const error = await failureOf(
    memoryProject().pipe.run(Promise.reject(new Error(`ibex@home, ibex%40home, ${basic}`)), { table: 't' }),
  );
  expect(error.cause.message).toBe(Array(3).fill('[secret DATABASE_URL]').join(', '));
});

test('a frozen error, a thrown text and the reason of an abort are covered', async () => {
  const token = given('ODD_TOKEN', 'narwhal');
  const { pipe } = memoryProject();
  const runs = [
    () => pipe.run(Promise.reject(Object.freeze(new Error(token))), { table: 't' }),
    () => pipe.run(Promise.reject(new DOMException(token)), { table: 't' }),
    () => pipe.run(Promise.reject(token), { table: 't' }),
    () => pipe.run([1], { table: 't', signal: AbortSignal.abort(new Error(token)) }),
    () => pipe.run([1], { table: 't', writeDisposition: token as 'append' }),
  ];
  for (const run of runs) expect(shown(await failureOf(run()))).not.toContain(token);
});

test("it stays out of a query's error, and of a destination's", async () => {
  const token = given('SQL_TOKEN', 'quokka');
  const { pipe } = memoryProject();
  for (const query of [
    () => pipe.query(`SELECT CAST('${token}' AS INTEGER)`),
    () => pipe.queryArrow('SELECT CAST(? AS INTEGER)', [token]),
  ]) {
    const error = await failureOf(query());
    expect(error.message).toContain('[secret SQL_TOKEN]');
    expect(shown(error)).not.toContain(token);
  }
  const missing = project({ destination: duckdb(join(tempFolder(), `${token}.duckdb`)) });
  expect(shown(await failureOf(missing.pipe.query('SELECT 1')))).not.toContain(token);
});

test('a long one is hidden where a message cuts it short', async () => {
  const token = given('LONG_TOKEN', 'pangolin'.repeat(20));
  const error = await failureOf(
    memoryProject().pipe.run([{ n: `Bearer ${token}` }], { table: 't', columns: { n: { type: 'bigint' } } }),
  );
  expect(error.message).toContain('"Bearer [secret LONG_TOKEN]…"');
});

test('a value that is part of its own mark is hidden once', async () => {
  given('WEAK', 'secret');
  const error = await failureOf(memoryProject().pipe.run(Promise.reject(new Error('wrong secret')), { table: 't' }));
  expect(error.message).toBe('Resource "t": wrong [secret WEAK]');
});
