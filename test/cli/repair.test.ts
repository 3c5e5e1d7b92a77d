import { defineResource, defineSource, resource, source, transformer } from 'millrace';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { BIN, shop, shopFolder } from './support.js';

const byId = { incremental: { cursor: 'id' } };

describe('retry', () => {
  test("takes the command in the engine's message as it stands, among several pipelines", async () => {
    const { cli, failLoad, open, pipe } = shopFolder();
    await open({ name: 'other' }).run([{ id: 1 }], { table: 'visits' });
    const [first, second] = [
      await failLoad([{ id: 1 }], { table: 'events' }),
      await failLoad([{ id: 2 }], { table: 'events' }),
    ];
    expect(await cli('retry', second)).toEqual({
      status: 0,
      out: `${second}  loaded  data.events  1 row\n`,
      error: '',
    });
    expect(await cli('retry', second)).toMatchObject({
      status: 1,
      error: expect.stringContaining(`No load "${second}"`),
    });
    expect(await cli('drop', '--load', first, '--yes')).toMatchObject({
      status: 0,
      out: expect.stringContaining(first),
    });
    expect(await pipe.query('SELECT id FROM events')).toEqual([{ id: 2 }]);
  });

  test('loads all that failed, bar one that a later run has replaced, and leaves pending loads', async () => {
    const { cli, json, failLoad, pipe } = shopFolder();
    await failLoad([{ id: 1 }], { table: 'events', ...byId });
    await failLoad([{ id: 1 }], { table: 'visits' });
    await pipe.run([{ id: 1 }], { table: 'events', ...byId });
    await pipe.extract([{ id: 1 }], { table: 'later' });
    expect(await json('retry')).toMatchObject({
      loads: [{ outcome: 'discarded' }, { outcome: 'loaded' }],
      error: null,
    });
    expect(await pipe.query('SELECT id FROM events UNION ALL SELECT id FROM visits')).toHaveLength(2);
    expect(await cli('retry')).toMatchObject({ status: 0, out: 'The pipeline shop has no failed load.\n' });
    expect(await json('status')).toMatchObject({ packages: [{ status: 'pending' }] });
  });

  test('reports a package that fails again, and still loads the rest', async () => {
    const { cli, json, failLoad } = shopFolder();
    const [damaged, whole] = [
      await failLoad([{ id: 1 }], { table: 'events' }),
      await failLoad([{ id: 1 }], { table: 'visits' }),
    ];
    writeFileSync(join((await json('status')).packages[0].folder, 'manifest.json'), '');
    const { status, out, error } = await cli('retry');
    expect([status, error]).toEqual([1, expect.stringContaining('cannot be read')]);
    expect(out).toMatch(new RegExp(`${damaged} +failed +unreadable\n${whole} +loaded`));
    expect(await json('drop', '--failed', '--yes')).toMatchObject({ packages: [{ loadId: damaged }] });
    expect(await json('status')).toMatchObject({ packages: [] });
  });
});

describe('drop', () => {
  test('refuses without a terminal, having said what it would delete', async () => {
    const { cli, pipe, tables } = shopFolder();
    await pipe.run(shop());
    expect(await cli('drop', 'orders')).toMatchObject({
      status: 1,
      error: expect.stringMatching(/orders +2 rows\n +orders__line_items +3 rows[^]*Add --yes/),
    });
    expect(await tables()).toEqual(['orders', 'orders__line_items', 'users']);
  });

  test('takes nested tables, state and packages, so that the next run loads it all once', async () => {
    const { json, pipe, tables } = shopFolder();
    await pipe.run(shop());
    await pipe.extract(shop(), { refresh: true });
    expect(await json('drop', 'orders', '--yes')).toMatchObject({
      resources: [{ source: 'api', resource: 'orders' }],
      packages: [{ resources: ['orders'] }],
    });
    expect(await tables()).toEqual(['users']);
    expect(await json('status')).toMatchObject({ packages: [{ resources: ['users'] }] });
    await pipe.run(shop());
    expect(await pipe.query('SELECT id FROM orders ORDER BY id')).toEqual([{ id: 1 }, { id: 2 }]);
  });

  test('deletes nothing when a name or the request is unclear', async () => {
    const { cli, pipe, tables } = shopFolder();
    await pipe.run([
      shop(),
      defineSource({ name: 'crm' }, [defineResource({ name: 'users', table: 'people' }, () => [{ id: 1 }])]),
    ]);
    const cases = {
      'orders ordrs': 'Did you mean "orders"?',
      users: 'Choose from: api.users, crm.users',
      people: 'That table is written by crm.users',
      'orders --all': 'Say what to drop',
      '--load ../..': 'No load "../.."',
    };
    for (const [args, message] of Object.entries(cases))
      expect(await cli('drop', ...args.split(' '), '--yes')).toMatchObject({
        status: 1,
        error: expect.stringContaining(message),
      });
    await cli('drop', 'crm.users', '--yes');
    expect(await tables()).toEqual(['orders', 'orders__line_items', 'users']);
  });

  test('forgets the cursor of a resource that shares the table', async () => {
    const { cli, pipe } = shopFolder();
    const both = ['north', 'south'].map((name) =>
      defineResource({ name, table: 'sales', ...byId }, () => [{ id: 1, name }]),
    );
    await pipe.run(both);
    expect((await cli('drop', 'north', '--yes')).out).toContain(
      'data.south also writes sales. Its rows there go too, and it will start from the beginning',
    );
    await pipe.run(both);
    expect(await pipe.query('SELECT name FROM sales ORDER BY 1')).toEqual([{ name: 'north' }, { name: 'south' }]);
  });

  test('refuses when that resource would then repeat its rows in another table', async () => {
    const { cli, pipe, tables } = shopFolder();
    await pipe.run([{ id: 1 }], { table: 'sales' });
    await pipe.run(
      [
        { id: 1, kind: 'sales' },
        { id: 2, kind: 'refunds' },
      ],
      { name: 'feed', table: (row) => row.kind, ...byId },
    );
    expect(await cli('drop', 'sales', '--yes')).toMatchObject({
      status: 1,
      error: expect.stringContaining('repeating its rows in "refunds". Name that resource too.'),
    });
    await cli('drop', 'sales', 'feed', '--yes');
    expect(await tables()).toEqual([]);
  });

  test("--all leaves another pipeline's own tables, and that loads a shared one again", async () => {
    const { cli, pipe, open, tables, failLoad, json } = shopFolder();
    const other = open({ name: 'other' });
    await pipe.run(shop());
    await failLoad([{ id: 1 }], { table: 'events' });
    await other.run([{ id: 1 }], { table: 'visits' });
    await other.run([{ id: 7 }], { table: 'users', ...byId });
    const { out } = await cli('drop', '--all', '--pipeline', 'shop', '--yes');
    expect(await tables()).toEqual(['visits']);
    expect(await json('status', '--pipeline', 'shop')).toMatchObject({ resources: [], packages: [] });
    expect(out).toContain('of the pipeline other also writes users');
    await other.run([{ id: 7 }], { table: 'users', ...byId });
    expect(await pipe.query('SELECT id FROM users')).toEqual([{ id: 7 }]);
  });

  test('of a transformer or its parent alone has the next run load that table again', async () => {
    @source({ name: 'desk' })
    class Desk {
      @resource(byId)
      tickets() {
        return [{ id: 1 }];
      }

      @transformer({ from: 'tickets' })
      replies(ticket) {
        return [{ ticket: ticket.id }];
      }
    }
    const { cli, pipe } = shopFolder();
    await pipe.run(new Desk());
    for (const name of ['replies', 'tickets']) {
      await cli('drop', name, '--yes');
      expect(Object.keys((await pipe.run(new Desk())).tables)).toEqual([name]);
    }
    expect(await pipe.query('SELECT id, ticket FROM tickets, replies')).toEqual([{ id: 1, ticket: 1 }]);
  });

  test('keeps a name with quotes as a name', async () => {
    const { json, open, tables } = shopFolder();
    const name = `x"; DROP TABLE users; --`;
    await open().run([{ id: 1 }], { table: 'users' });
    await open({ naming: 'direct' }).run([{ id: 1 }], { table: name });
    expect(await json('drop', name, '--yes')).toMatchObject({ tables: [{ name, rows: 1 }] });
    expect(await tables()).toEqual(['users']);
  });

  test('is refused while the pipeline runs, and deletes a load whose database is gone', async () => {
    const { cli, json, pipe, failLoad, file } = shopFolder();
    const loadId = await failLoad([{ id: 1 }], { table: 'events' });
    let refused;
    await pipe.run(
      defineResource({ name: 'slow' }, async () => ((refused = await cli('drop', '--failed', '--yes')), [])),
    );
    expect(refused).toMatchObject({ status: 1, error: expect.stringContaining('already running') });
    rmSync(file);
    expect(await json('drop', '--load', loadId, '--yes')).toMatchObject({ packages: [{ loadId }] });
  });
});

// util-linux's `script` gives the command a terminal.
describe.runIf(process.platform === 'linux')('the question', () => {
  async function dropInTerminal(cwd: string, answer: () => Promise<string> | string) {
    const env = { ...process.env, NODE_PROGRAM: process.execPath, BIN };
    const child = spawn('script', ['-qec', '"$NODE_PROGRAM" "$BIN" drop users', '/dev/null'], { cwd, env });
    onTestFinished(() => void child.kill());
    const closed = once(child, 'close');
    let screen = '';
    await Promise.race([
      closed,
      new Promise((resolve) =>
        child.stdout.on('data', (data) => (screen += data).includes('[y/N]') && resolve(screen)),
      ),
    ]);
    child.stdin.write(await answer());
    return { status: (await closed)[0], screen };
  }

  test('deletes on a yes, and not on Enter, Ctrl-C or Ctrl-D', async () => {
    const { folder, pipe, tables } = shopFolder();
    await pipe.run([{ id: 1 }], { table: 'users' });
    for (const keys of ['\r', '\x03', '\x04'])
      expect(await dropInTerminal(folder, () => keys)).toEqual({
        status: 1,
        screen: expect.stringContaining('Nothing was deleted'),
      });
    expect(await tables()).toEqual(['users']);
    expect(await dropInTerminal(folder, () => 'y\r')).toEqual({
      status: 0,
      screen: expect.stringMatching(/users +1 row[^]*Deleted\./),
    });
    expect(await tables()).toEqual([]);
  });

  test('holds up no run, and a yes does not cover the rows that came meanwhile', async () => {
    const { folder, pipe } = shopFolder();
    const load = () => pipe.run([{ id: 1 }], { table: 'users' });
    await load();
    expect(await dropInTerminal(folder, () => load().then(() => 'y\r'))).toEqual({
      status: 1,
      screen: expect.stringContaining('changed while the question was open'),
    });
    expect(await pipe.query('FROM users')).toHaveLength(2);
  });
});
