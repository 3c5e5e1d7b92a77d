// Distributed loads into Iceberg and files(), whose data files the workers write.
import {
  defineResource,
  defineSource,
  files,
  filesystem,
  iceberg,
  pipeline,
  PipelineError,
  readJsonl,
  type Destination,
} from 'millrace';
import { distributedPipeline } from 'millrace/temporal';
import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { tempFolder } from '../../support/project.js';
import { server } from '../support/servers.mjs';
import { readTables, writeOrders } from './lake.js';

const { bucket, credentials } = server('minio');

/** Notes the tables whose rows a commit reads, and lets a test make the workers' exports fail. */
function watch(destination: Destination) {
  const watched = { readByCommit: [] as string[], failsExports: false };
  const noteReads = (table: any) => ({
    ...table,
    queries: () => (watched.readByCommit.push(table.name), table.queries()),
  });
  const connect: Destination['connect'] = async (options) => {
    const client: any = await destination.connect(options);
    const commit = client.commit.bind(client);
    client.commit = (load: any, signal: AbortSignal) => {
      const writes = load.writes.map((write: any) => ({ ...write, tables: write.tables.map(noteReads) }));
      return commit({ ...load, writes }, signal);
    };
    if (watched.failsExports)
      client.exporter.write = () => Promise.reject(new PipelineError('INVALID_OPTION', 'The export fails.'));
    return client;
  };
  return { watched, destination: { ...destination, connect } };
}

const DESTINATIONS = [
  ['Iceberg', () => iceberg(server('seaweedfs'))],
  ['files()', () => files({ bucketUrl: `s3://${bucket}/lake`, credentials })],
] as const;

test.for(DESTINATIONS)(
  '%s gets the tables of a local run, and its commit reads no row',
  async ([, createDestination]) => {
    vi.stubEnv('MILLRACE_PROGRESS', 'false');
    const name = `lake_${randomBytes(4).toString('hex')}`;
    const folder = tempFolder();
    const data = join(folder, 'orders');
    const read = () => filesystem({ bucketUrl: data, filesPerPage: 1 }).pipe(readJsonl());
    const source = defineSource({ name: 'shop' }, [
      defineResource({ name: 'appended', partitionBy: 'region', clusterBy: 'id' }, read),
      defineResource({ name: 'replaced', writeDisposition: 'replace' }, read),
    ]);
    const { watched, destination } = watch(createDestination());
    const shared = { name, destination, fileMaxBytes: '8Ki', workDir: join(folder, 'work') };
    const local = pipeline({ ...shared, destination: createDestination(), dataset: `${name}_local` });
    const fleet = distributedPipeline({
      ...shared,
      source,
      dataset: name,
      stagingUrl: join(folder, 'staging'),
      temporal: { address: server('temporal').address },
    });
    const stopping = new AbortController();
    const working = fleet.work({ signal: stopping.signal });
    onTestFinished(() => (stopping.abort(), working));

    async function runBoth(resources: string[]) {
      const [report, expected] = await Promise.all([fleet.run({ resources }), local.run(source, { resources })]);
      expect(report.tables).toEqual(expected.tables);
      for (const root of resources) expect(await readTables(fleet, root)).toEqual(await readTables(local, root));
      return report;
    }

    writeOrders(data, [0, 2]);
    await runBoth(['appended', 'replaced']);
    writeOrders(data, [1, 3]);
    await runBoth(['appended', 'replaced']);
    expect(watched.readByCommit).toEqual([]);

    writeOrders(data, [2]);
    watched.failsExports = true;
    const { warnings } = await runBoth(['replaced']);
    expect(warnings.map(({ message }) => message).join()).toContain('One worker wrote all its data files');
    expect(watched.readByCommit).toContain('replaced');
  },
);
