import { S3 } from '@aws-sdk/client-s3';
import { Client, Connection } from '@temporalio/client';
import { buildSync } from 'esbuild';
import { pipeline, postgres } from 'millrace';
import { spawn, type ChildProcess } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import pg from 'pg';
import { expect } from 'vitest';
import { server } from '../support/servers.mjs';
import { Shop } from './shop.js';

const pathOf = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

export const TOKEN = 'shop-token-5b1e77c0';

/** Lets the workers' code through at once, bar the first to reach a point that a test waits at. */
async function startGate() {
  const holds = new Map<string, (held: { pid: number; release: () => void }) => void>();
  const http = createServer((request, response) => {
    const query = new URL(request.url!, 'http://gate').searchParams;
    const hold = holds.get(query.get('point')!);
    holds.delete(query.get('point')!);
    if (hold) hold({ pid: Number(query.get('pid')), release: () => response.end() });
    else response.end();
  });
  await once(http.listen(0, '127.0.0.1'), 'listening');
  const hold = (point: string) =>
    new Promise<{ pid: number; release: () => void }>((resolve) => holds.set(point, resolve));
  return {
    url: `http://127.0.0.1:${(http.address() as any).port}`,
    hold,
    close: () => http.close().closeAllConnections(),
  };
}

/** Ids differ from load to load, so rows are told by their place in the order of ids, and links by the place that they point to. */
async function tablesIn(db: pg.Client, schema: string, roots: string[]) {
  const listed = await db.query(
    'SELECT table_name, column_name, data_type, numeric_scale FROM information_schema.columns WHERE table_schema = $1 ORDER BY 1, ordinal_position',
    [schema],
  );
  const places = new Map<string, string>();
  const tables: Record<string, { columns: string[]; rows: any[] }> = {};
  for (const name of new Set<string>(listed.rows.map((row) => row.table_name))) {
    if (!roots.includes(name.split('__')[0])) continue;
    const own = listed.rows.filter((row) => row.table_name === name);
    const order = name.includes('__')
      ? `(SELECT _mr_load_id FROM "${schema}"."${name.split('__')[0]}" root WHERE root._mr_id = t._mr_root_id)`
      : '_mr_load_id';
    const { rows } = await db.query(`SELECT * FROM "${schema}"."${name}" t ORDER BY ${order}, _mr_id`);
    rows.forEach((row, place) => places.set(row._mr_id, `${name} ${place}`));
    tables[name] = {
      columns: own.map((row) => `${row.column_name} ${row.data_type} ${row.numeric_scale ?? ''}`.trim()),
      rows,
    };
  }
  for (const row of Object.values(tables).flatMap(({ rows }) => rows)) {
    for (const link of ['_mr_id', '_mr_parent_id', '_mr_root_id'].filter((name) => name in row))
      row[link] = places.get(row[link]) ?? 'nowhere';
    for (const stamp of ['_mr_load_id', '_mr_valid_from', '_mr_valid_to']) row[stamp] &&= 'set';
  }
  return tables;
}

/** Three workers, each a process in a folder of its own, and a local pipeline to compare them with. */
export async function startFleet() {
  const { bucket, credentials } = server('minio');
  const [{ address }, { url }] = [server('temporal'), server('postgres')];
  const gate = await startGate();
  const setup = {
    gate: gate.url,
    name: `t${randomUUID().slice(0, 8)}`,
    folder: mkdtempSync(join(tmpdir(), 'millrace-fleet-')),
  };
  const staging = `${setup.name}-staging/`;
  const variables = {
    SHOP_SETUP: JSON.stringify(setup),
    SHOP_TOKEN: TOKEN,
    TEMPORAL_ADDRESS: address,
    MILLRACE_TASK_QUEUE: setup.name,
    MILLRACE_STAGING_URL: `s3://${bucket}/${staging}`,
  };
  const workers = new Map<number, { child: ChildProcess; folder: string; log: string }>();
  // Workers start in half the time without tsx. The template's test has one load TypeScript.
  const module = pathOf(`../../../.cache/${setup.name}.mjs`);
  buildSync({
    entryPoints: [pathOf('pipeline.ts')],
    outfile: module,
    bundle: true,
    packages: 'external',
    format: 'esm',
    target: 'node20',
  });

  function startWorker() {
    const folder = mkdtempSync(join(setup.folder, 'worker-'));
    const child = spawn(process.execPath, [pathOf('../../../dist/cli.js'), 'worker', module], {
      cwd: folder,
      env: { ...process.env, ...variables, MILLRACE_PROGRESS: 'log', MILLRACE_WORK_DIR: '' },
    });
    const worker = { child, folder, log: '' };
    workers.set(child.pid!, worker);
    child.once('exit', () => workers.delete(child.pid!));
    return new Promise<void>((resolve, reject) => {
      child.stderr.on('data', (text) => (worker.log += text).includes('is ready') && resolve());
      child.once('exit', (code) =>
        code ? reject(new Error(`A worker exited with ${code}:\n${worker.log}`)) : resolve(),
      );
    });
  }

  const ready = Promise.all([startWorker(), startWorker(), startWorker()]);
  Object.assign(process.env, variables, { MILLRACE_PROGRESS: 'false', MILLRACE_WORK_DIR: join(setup.folder, 'local') });
  const { default: fleet } = await import('./pipeline.js');
  const local = (dataset: string) =>
    pipeline({ name: 'shop', destination: postgres(url), dataset: `${setup.name}_${dataset}` });
  const s3 = new S3({ endpoint: credentials.endpoint, region: credentials.region, credentials, forcePathStyle: true });
  const db = new pg.Client(url);
  await db.connect();
  const temporal = new Client({ connection: await Connection.connect({ address }) });

  return {
    ...setup,
    fleet,
    gate,
    workers,
    ready,
    db,
    temporal,
    workflowId: `shop@${setup.name}`,
    runLocally: (options: object, dataset = 'local') => local(dataset).run(new Shop(setup), options),
    /** In the bucket. A file is its text, or its rows. */
    async upload(folder: string, files: Record<string, string | unknown[]>) {
      const textOf = (content: string | unknown[]) =>
        typeof content === 'string' ? content : content.map((row) => `${JSON.stringify(row)}\n`).join('');
      await Promise.all(
        Object.entries(files).map(([name, content]) =>
          s3.putObject({ Bucket: bucket, Key: `${setup.name}/${folder}/${name}`, Body: textOf(content) }),
        ),
      );
    },
    staged: async () =>
      ((await s3.listObjectsV2({ Bucket: bucket, Prefix: staging })).Contents ?? []).map(({ Key }) => Key!),
    /** Gives the fleet's. */
    async expectSameTables(...roots: string[]) {
      const tables = await tablesIn(db, `${setup.name}_fleet`, roots);
      expect(Object.keys(tables)).toEqual(expect.arrayContaining(roots));
      expect(tables).toEqual(await tablesIn(db, `${setup.name}_local`, roots));
      return tables;
    },
    /** For a resource that reads what "plain" does. */
    async expectPlainTables(root: string) {
      if (!(await tablesIn(db, `${setup.name}_local`, ['plain'])).plain)
        await local('local').run(new Shop(setup), { resources: ['plain'] });
      const [tables, expected] = [
        await tablesIn(db, `${setup.name}_fleet`, [root]),
        await tablesIn(db, `${setup.name}_local`, ['plain']),
      ];
      expect(expected.plain.rows).not.toEqual([]);
      expect(JSON.parse(JSON.stringify(tables).replaceAll(`"${root}`, '"plain'))).toEqual(expected);
    },
    startWorker,
    /** The events of the latest run, by execution: those that it continued from and its children's too. */
    async histories() {
      const all: any[][] = [];
      async function follow(workflowId: string, runId?: string): Promise<void> {
        const { events } = await temporal.workflow.getHandle(workflowId, runId).fetchHistory();
        all.push(events!);
        const earlier = events![0].workflowExecutionStartedEventAttributes!.continuedExecutionRunId;
        if (earlier) await follow(workflowId, earlier);
        for (const event of events!) {
          const ended =
            event.childWorkflowExecutionCompletedEventAttributes ?? event.childWorkflowExecutionFailedEventAttributes;
          if (ended) await follow(ended.workflowExecution!.workflowId!, ended.workflowExecution!.runId!);
        }
      }
      await follow(`shop@${setup.name}`);
      return all;
    },
    async close() {
      const exits = [...workers.values()].map(({ child }) => once(child, 'exit'));
      for (const { child } of workers.values()) child.kill('SIGKILL');
      await Promise.all([...exits, db.end(), temporal.connection.close()]);
      gate.close();
      for (const path of [setup.folder, module]) rmSync(path, { recursive: true, force: true });
    },
  };
}

/** The attempts that finished a step, with the worker of each. */
export function stepsIn(histories: any[][], type?: string): { attempt: number; worker: string }[] {
  return histories.flatMap((events) =>
    events.flatMap(({ activityTaskStartedEventAttributes: started }) =>
      started &&
      (!type ||
        events[Number(started.scheduledEventId) - 1].activityTaskScheduledEventAttributes.activityType.name === type)
        ? { attempt: started.attempt, worker: started.identity }
        : [],
    ),
  );
}

/** All text in a history, with its payloads decoded. */
export function textOf(value: unknown): string {
  if (value instanceof Uint8Array) return Buffer.from(value).toString();
  return typeof value === 'object' && value !== null ? Object.values(value).map(textOf).join(' ') : String(value);
}
