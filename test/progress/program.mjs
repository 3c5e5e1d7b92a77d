// A pipeline whose standard error claims to be a terminal of COLUMNS columns, if that is set. The first argument picks what it does.
import { defineResource, defineSource, duckdb, pipeline } from 'millrace';
import { once } from 'node:events';
import { setTimeout } from 'node:timers/promises';

if (process.env.COLUMNS) {
  Object.assign(process.stderr, { isTTY: true, columns: Number(process.env.COLUMNS), rows: 40 });
  // On a terminal both streams lead to one place.
  Object.assign(process.stdout, { isTTY: true, write: process.stderr.write.bind(process.stderr) });
}

/** Waits until the test has seen what it was looking for. */
const cue = () => once(process, 'message');
const rows = (count) => Array.from({ length: count }, (_, id) => ({ id }));
const open = (name, destination = duckdb(':memory:')) =>
  pipeline({ name, destination, progress: process.env.COLUMNS ? undefined : 'bar' });

async function* waiting() {
  yield rows(1500);
  await cue();
}

const programs = {
  async talkative() {
    const real = duckdb(':memory:');
    const connect = async (options) => {
      const client = await real.connect(options);
      const commit = client.commit.bind(client);
      return Object.assign(client, {
        commit: async (load, signal) => (load.resource === 'orders' && (await cue()), commit(load, signal)),
      });
    };
    const orders = async function* ({ log }) {
      yield* waiting();
      log('from the source');
      console.log('from the program');
      process.stdout.write('Go on? ');
      await setTimeout(350);
      console.log('yes');
    };
    const resources = { empty: () => [], users: () => rows(2), orders, later: () => rows(3) };
    await open('shop', { ...real, connect }).run(
      defineSource(
        { name: 'api' },
        Object.entries(resources).map(([name, read]) => defineResource({ name }, read)),
      ),
    );
  },
  wide: () => open('倉庫\x1b[2J'.repeat(8)).run(waiting(), { table: '注文'.repeat(20) }),
  two: () => Promise.all(['first', 'second'].map((name) => open(name).run(waiting(), { table: `${name}_rows` }))),
  long: () => open('shop').run(waiting(), { table: 'orders' }),
  stuck: () =>
    open('shop').run(
      setTimeout(1000).then(() => new Promise(() => {})),
      { table: 'orders' },
    ),
};
await programs[process.argv[2]]();
