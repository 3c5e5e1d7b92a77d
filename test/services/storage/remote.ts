// What every remote store must do besides: page, sign in, and get over a network that fails.
import { forEachConcurrently, isTransient, openStore } from '@millrace/storage';
import { filesystem } from 'millrace';
import { execFile } from 'node:child_process';
import { buffer, text } from 'node:stream/consumers';
import { inspect, promisify } from 'node:util';
import { gzipSync } from 'node:zlib';
import { expect, it, onTestFinished } from 'vitest';
import { all, digestOf, HASTY, inByteOrder, LARGE, MIB, namesOf, streamed, type Place } from '../../storage/suite.js';
import { startProxy } from '../support/proxy.mjs';

export interface Target {
  port: number;
  /** The same folder for the same `id`, reached through that port. */
  placeAt: (port: number, id: string) => Place;
  /** Credentials to lay over the right ones, and the secret in them. */
  wrong: { credentials: object; secret: string };
}

export const failureOf = (work: Promise<unknown>) =>
  work.then(
    () => expect.unreachable(),
    (error) => error,
  );

/** Runs a program on the built package, which must exit by itself, with no environment but this. */
export function runProgram(source: string, env: Record<string, string> = {}) {
  const offline = { AWS_EC2_METADATA_DISABLED: 'true', METADATA_SERVER_DETECTION: 'none', HOME: '/nonexistent' };
  return promisify(execFile)(process.execPath, ['--input-type=module', '--eval', source], {
    env: { ...offline, ...env },
    timeout: 120_000,
  });
}

/** What the first file of a listing holds, as another process sees it. It leaves a second read unfinished. */
export async function readInProgram(options: object, env?: Record<string, string>) {
  const source = `
    import { filesystem } from 'millrace';
    for await (const [file] of filesystem(${JSON.stringify(options)})) {
      console.log(String(await file.readBytes()));
      for await (const _chunk of file.open()) break;
    }`;
  const { stdout, stderr } = await runProgram(source, env);
  return stderr + stdout.trim();
}

export async function behindProxy({ port, placeAt }: Target, policy = HASTY) {
  const [proxy, id] = [await startProxy(port), crypto.randomUUID()];
  onTestFinished(() => proxy.close());
  const open = ({ bucketUrl, credentials }: Place) => openStore(bucketUrl, credentials, policy);
  return { proxy, store: open(placeAt(proxy.port, id)), direct: open(placeAt(port, id)) };
}

export function testRemote(target: Target) {
  const data = LARGE.subarray(0, 4 * MIB);

  it('lists more than a page, with folders between the files', async () => {
    const { direct } = await behindProxy(target);
    const top = Array.from({ length: 1005 }, (_, index) => `${String(index).padStart(4, '0')}.csv`);
    const below = ['0500/a.csv', '1003/a.csv', 'z/a.csv'];
    await forEachConcurrently([...top, ...below], 16, (name) => direct.write(name, 'x'));
    expect(await namesOf(direct.list('*.csv'))).toEqual(top);
    expect(await namesOf(direct.list('*/a.csv'))).toEqual(below);
    expect(await namesOf(direct.list('**'))).toEqual(inByteOrder([...top, ...below]));
    expect(await namesOf(direct.list('{*.csv,*/a.csv}'))).toEqual(inByteOrder([...top, ...below]));
  });

  it('goes on where a cut connection left off', async () => {
    const { proxy, store, direct } = await behindProxy(target);
    await direct.write('a', data);
    const [file] = await all(store.list('*'));
    for (let cuts = 0; cuts < 3; cuts++) proxy.cutAfter(1.2 * MIB);
    expect(digestOf(await buffer(file.open()))).toBe(digestOf(data));
    expect(proxy.counts.faults).toBe(3);
    expect(proxy.counts.down).toBeLessThan(6.5 * MIB);
  });

  it('gives up on a stalled connection, and stops at once when told to', async () => {
    const { proxy, store, direct } = await behindProxy(target, { ...HASTY, maxAttempts: 20, stallMs: 1000 });
    await direct.write('a', data);
    const [file] = await all(store.list('*'));
    proxy.stallAfter(1.5 * MIB);
    expect(digestOf(await buffer(file.open()))).toBe(digestOf(data));
    proxy.stallAfter(0.5 * MIB);
    const stream = file.open().resume();
    await expect.poll(() => proxy.counts.faults, { timeout: 30_000 }).toBe(2);
    await expect(text(stream.destroy(new Error('enough')))).rejects.toThrow('enough');
  });

  it('does not join two versions of a file that changes in the middle of a read', async () => {
    const { proxy, store, direct } = await behindProxy(target);
    await direct.write('a', data);
    const [file] = await all(store.list('*'));
    proxy.cutAfter(3 * MIB);
    const got: Buffer[] = [];
    const read = async () => {
      for await (const chunk of file.open())
        if (got.push(chunk) === 1) await direct.write('a', LARGE.subarray(MIB, 6 * MIB));
    };
    await expect(read()).rejects.toMatchObject({ code: 'FILE_CHANGED' });
    expect(digestOf(Buffer.concat(got))).toBe(digestOf(data.subarray(0, Buffer.concat(got).length)));
  });

  it('finishes an upload and a listing whose connections are cut', async () => {
    const { proxy, store, direct } = await behindProxy(target);
    proxy.cutAfter(2 * MIB, 'up');
    await store.write('a', streamed(LARGE));
    proxy.cutAfter(20);
    expect(await namesOf(store.filesIn(''))).toEqual(['a']);
    expect([proxy.counts.faults, digestOf(await (await direct.file('a'))!.readBytes())]).toEqual([2, digestOf(LARGE)]);
  });

  it('calls a server that stays away a transient failure', async () => {
    const { proxy, store } = await behindProxy(target);
    for (let cuts = 0; cuts < 20; cuts++) proxy.cutAfter(0);
    const error = await failureOf(store.write('a', 'a'));
    expect([error.code, isTransient(new Error('wrapped', { cause: error }))]).toEqual(['DESTINATION_FAILED', true]);
    expect(error.message).toContain(`${store.location}a`);
  });

  it('refuses wrong credentials without showing them', async () => {
    const { bucketUrl, credentials } = target.placeAt(target.port, 'denied');
    const wrong = { ...credentials, ...target.wrong.credentials };
    for (const work of [
      () => all(filesystem({ bucketUrl, credentials: wrong })),
      () => openStore(bucketUrl, wrong).write('a', 'a'),
    ]) {
      const error = await failureOf(work());
      expect([error.code, isTransient(error)]).toEqual(['ACCESS_DENIED', false]);
      expect(inspect(error, { depth: 10, showHidden: true })).not.toContain(target.wrong.secret);
    }
  });
}

/** For the stores that have buckets. `putRaw` stores an object by the SDK's own client. */
export function testBucket(
  target: Target,
  putRaw: (client: any, key: string, bytes: Buffer, contentEncoding?: string) => Promise<unknown>,
) {
  it('names a bucket that does not exist', async () => {
    const { bucketUrl, credentials } = target.placeAt(target.port, 'x');
    const store = openStore(bucketUrl.replace(/\/\/[^/]+/, '//no-such-bucket'), credentials);
    const failure = {
      code: 'INVALID_OPTION',
      message: expect.stringMatching(/There is no (bucket|container) "no-such-bucket"/),
    };
    await expect(all(store.list('*'))).rejects.toMatchObject(failure);
    await expect(store.create('a', 'a')).rejects.toMatchObject(failure);
  });

  it('passes folder markers by, and gives a gzip-encoded object as it is stored', async () => {
    const { proxy, store } = await behindProxy(target);
    const root = store.location.split('/').slice(3).join('/');
    const zipped = gzipSync(LARGE.subarray(0, MIB));
    await store.withClient(async (client) => {
      await putRaw(client, `${root}a.csv`, zipped, 'gzip');
      for (const marker of ['sub/', 'old_$folder$']) await putRaw(client, root + marker, Buffer.alloc(0));
    });
    expect(await namesOf(store.filesIn(''))).toEqual(['a.csv']);
    const [file] = await all(store.list('*'));
    proxy.cutAfter(MIB / 2);
    expect([file.size, digestOf(await file.readBytes())]).toEqual([zipped.length, digestOf(zipped)]);
  });

  it('knows its own file when the answer to a create was lost', async () => {
    const { proxy, store, direct } = await behindProxy(target);
    proxy.loseAnswerTo(/^(?:PUT|POST) /);
    expect(await store.create('a', 'same')).toBe(true);
    await direct.create('b', 'same');
    proxy.cutAfter(0);
    expect(await store.create('b', 'same')).toBe(false);
    expect(proxy.counts.faults).toBe(2);
  });
}
