import { existsSync, mkdirSync, readdirSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import picomatch from 'picomatch';
import { describe, expect, test, vi } from 'vitest';
import { deployable, expanded, HOSTILE } from './deploy-support.js';
import { editTrace, traceFiles } from './support.js';

const MIB = 2 ** 20;
const WORKERS = ['--workers', '3', '--temporal-address', 'temporal:7233'];

/** A project whose one run seems to have loaded into a server, and to have used what `edit` says. */
async function traced(edit: (trace: any) => void, settings = {}) {
  const project = deployable();
  await project.open(settings).run([{ id: 1 }], { table: 'orders' });
  editTrace(traceFiles(project.workDir)[0], (trace) =>
    edit(Object.assign(trace, { destination: 'postgres://db/shop' })),
  );
  return project;
}

describe('the size of a pod', () => {
  test('has defaults with no trace, in a CronJob that forbids overlap', async () => {
    const { result, workload, pod, container, env, error } = await deployable().deploy();
    expect(result).toEqual({
      kind: 'CronJob',
      name: 'shop',
      image: 'shop:latest',
      files: ['Dockerfile', '.dockerignore', 'k8s/shop-cronjob.yaml'],
      runId: null,
      pod: {
        cpuRequest: 1,
        cpuLimit: 1,
        memoryBytes: 1024 * MIB,
        scratchBytes: 2048 * MIB,
        ephemeralStorageBytes: 2304 * MIB,
        dataBytes: null,
      },
      budgets: { cpuLimit: 1, memoryLimit: 768 * MIB, storageLimit: 1843 * MIB },
      warnings: [],
    });
    expect(error).toBe('');
    expect(workload.spec).toMatchObject({ concurrencyPolicy: 'Forbid', schedule: '0 * * * *', timeZone: 'UTC' });
    expect(workload.spec.jobTemplate.spec.activeDeadlineSeconds).toBe(12 * 3600);
    const amounts = { cpu: '1', memory: '1Gi', 'ephemeral-storage': '2304Mi' };
    expect(container.resources).toEqual({ requests: amounts, limits: amounts });
    expect(env).toEqual({
      MILLRACE_WORK_DIR: '/scratch',
      MILLRACE_CPU_LIMIT: '1',
      MILLRACE_MEMORY_LIMIT: '768Mi',
      MILLRACE_STORAGE_LIMIT: '1843Mi',
    });
    expect(container.volumeMounts).toContainEqual({ name: 'scratch', mountPath: '/scratch' });
    expect(pod.volumes).toContainEqual({ name: 'scratch', emptyDir: { sizeLimit: '2Gi' } });
    expect(pod.securityContext).toMatchObject({ runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000 });
  });

  test('follows the last trace or the one named, and options win', async () => {
    const { deploy, pipe, json } = await traced(
      (trace) => (trace.pod = { cpu: 2.5, memoryBytes: 2048 * MIB, storageBytes: 9216 * MIB }),
    );
    const large = await deploy();
    expect(large.container.resources).toEqual({
      requests: { cpu: '2.5', memory: '2Gi', 'ephemeral-storage': '10496Mi' },
      limits: { cpu: '3', memory: '2Gi', 'ephemeral-storage': '10496Mi' },
    });
    expect(large.env).toMatchObject({
      MILLRACE_CPU_LIMIT: '3',
      MILLRACE_MEMORY_LIMIT: '1536Mi',
      MILLRACE_STORAGE_LIMIT: '9Gi',
    });

    await pipe.run([{ id: 2 }], { table: 'orders' });
    const { runId, pod } = await json('trace');
    expect((await deploy()).result).toMatchObject({
      runId,
      pod: { cpuRequest: pod.cpu, memoryBytes: Math.max(pod.memoryBytes, 448 * MIB) },
    });
    const named = await deploy('--run', large.result.runId, '--cpu', '500m', '--memory', '4Gi');
    expect(named.result).toMatchObject({
      pod: { cpuRequest: 0.5, cpuLimit: 1, memoryBytes: 4096 * MIB, scratchBytes: 10_240 * MIB },
      budgets: { memoryLimit: 3072 * MIB },
    });
  });

  test('gives budgets that a run takes over its own settings, and keeps to', async () => {
    const { deploy, open, folder, json } = deployable();
    const { env } = await deploy('--memory', '416Mi', '--scratch', '2Mi');
    for (const [name, value] of Object.entries({ ...env, MILLRACE_WORK_DIR: join(folder, env.MILLRACE_WORK_DIR) }))
      vi.stubEnv(name, value);
    try {
      const pipe = open({ memoryLimit: '8Gi', storageLimit: '8Gi', cpuLimit: 8 });
      // About 6 MiB that do not compress.
      const pages = Array.from({ length: 60 }, () =>
        Array.from({ length: 100 }, () => ({ noise: crypto.getRandomValues(new Uint8Array(1000)) })),
      );
      const report = await pipe.run(pages, { table: 'noise' });
      expect(report.tables.noise.rows).toBe(6000);
      expect(report.peakStorageBytes).toBeLessThanOrEqual(MIB);
      expect((await json('trace')).settings).toMatchObject({
        memoryLimit: 256 * MIB,
        storageLimit: MIB,
        cpuLimit: 1,
        workDir: join(folder, 'scratch'),
      });
      await expect(pipe.extract(pages, { table: 'noise' })).rejects.toMatchObject({ code: 'LIMIT_EXCEEDED' });
    } finally {
      vi.unstubAllEnvs();
    }
  });

  test('warns of a volume below three times fileMaxBytes × loadWorkers', async () => {
    const { deploy } = deployable();
    const small = await deploy('--cpu', '2', '--scratch', '767Mi');
    expect(small.result.warnings).toEqual([
      expect.stringMatching(/767Mi is smaller than 3 × fileMaxBytes \(128Mi\) × loadWorkers \(2\).*--scratch 768Mi/),
    ]);
    expect(small.error).toBe(`warning: ${small.result.warnings[0]}\n`);
    expect(
      (await deploy('--cpu', '2', '--scratch', '384Mi', '--persistent', '--env', 'LOAD__WORKERS=1')).result.warnings,
    ).toEqual([]);
  });

  test("takes the code's fileMaxBytes from the trace, and warns of a run that failed or used more memory", async () => {
    const { deploy } = await traced((trace) => Object.assign(trace, { peakMemoryBytes: 900 * MIB, failures: [{}] }), {
      fileMaxBytes: '1Gi',
    });
    expect((await deploy('--cpu', '1')).result.pod.scratchBytes).toBe(3456 * MIB);
    const { warnings } = (await deploy('--cpu', '1', '--scratch', '2Gi', '--memory', '512Mi')).result;
    expect(warnings).toEqual([
      expect.stringContaining('fileMaxBytes (1Gi)'),
      expect.stringContaining('used 900Mi of memory'),
      expect.stringContaining('failed'),
    ]);
  });
});

describe('volumes', () => {
  test('a CronJob keeps one claim, which is not ephemeral storage', async () => {
    const { objects, pod, container } = await deployable().deploy(
      '--persistent',
      '--scratch',
      '50Gi',
      '--storage-class',
      'fast',
      '--namespace',
      'data',
    );
    expect(objects[0]).toMatchObject({
      kind: 'PersistentVolumeClaim',
      metadata: { name: 'shop-scratch', namespace: 'data' },
      spec: { storageClassName: 'fast', resources: { requests: { storage: '50Gi' } } },
    });
    expect(pod.volumes).toContainEqual({ name: 'scratch', persistentVolumeClaim: { claimName: 'shop-scratch' } });
    expect(container.resources.limits['ephemeral-storage']).toBe('256Mi');
  });

  test('workers each get their own, and the variables that they read', async () => {
    const { objects, workload, pod, container, env } = await deployable().deploy(
      ...WORKERS,
      '--persistent',
      '--temporal-namespace',
      'data',
      '--task-queue',
      'q',
      '--staging-url',
      's3://staging/shop',
    );
    expect(objects).toEqual([workload]);
    expect(workload).toMatchObject({ kind: 'Deployment', spec: { replicas: 3 } });
    expect(pod.volumes[0]).toMatchObject({
      name: 'scratch',
      ephemeral: { volumeClaimTemplate: { spec: { resources: { requests: { storage: '2Gi' } } } } },
    });
    expect(container.command).toEqual(['node', 'node_modules/millrace/dist/cli.js', 'worker', './pipeline.ts']);
    expect(container.resources.limits.memory).toBe('1280Mi');
    expect(env).toMatchObject({
      MILLRACE_MEMORY_LIMIT: '960Mi',
      TEMPORAL_ADDRESS: 'temporal:7233',
      TEMPORAL_NAMESPACE: 'data',
      MILLRACE_TASK_QUEUE: 'q',
      MILLRACE_STAGING_URL: 's3://staging/shop',
    });
  });

  test('a DuckDB file gets a volume and stays out of the image, and workers get a warning', async () => {
    const { deploy, read, folder } = await traced((trace) => (trace.destination = 'duckdb:'));
    editTrace(
      traceFiles(join(folder, '.millrace'))[0],
      (trace) => (trace.destination += join(folder, 'db/[a]\n!b.db')),
    );
    const { objects, container, result } = await deploy();
    expect(result.warnings).toEqual([expect.stringContaining('a name without a folder')]);
    expect(objects[0]).toMatchObject({
      metadata: { name: 'shop-data' },
      spec: { resources: { requests: { storage: '10Gi' } } },
    });
    expect(container.workingDir).toBe('/data');
    expect(read('.dockerignore')).toMatch(/^db\/\?a\?\?\?b\.db$/m);
    expect((await deploy('--no-data')).objects).toHaveLength(1);
    expect((await deploy('--workers', '2', '--staging-url', './staging')).result.warnings).toEqual(
      ['local file', '--temporal-address', 'staging URL'].map((words) => expect.stringContaining(words)),
    );
  });
});

test('secrets are given by reference, and .env stays out of every file and of the image', async () => {
  const { deploy, write, read } = deployable();
  write('.env', 'API_TOKEN=hunter2\nMILLRACE_STAGING_URL=s3://hunter2\n');
  const { result, container } = await deploy();
  expect(container.envFrom).toEqual([{ secretRef: { name: 'shop', optional: true } }]);
  expect(result.files.map(read).join('')).not.toContain('hunter2');
  const isIgnored = picomatch(
    read('.dockerignore')
      .split('\n')
      .filter((line) => /^[^#]/.test(line)),
    { dot: true },
  );
  const paths = [
    '.env',
    '.env.production',
    'config/.env',
    'prod.env',
    '.npmrc',
    'node_modules',
    '.millrace',
    'shop.duckdb',
    'pipeline.ts',
    'data/orders.csv',
    'package-lock.json',
  ];
  expect(paths.filter((path) => !isIgnored(path))).toEqual(['pipeline.ts', 'data/orders.csv', 'package-lock.json']);
  expect((await deploy('--secret', 'a', '--secret', 'b')).container.envFrom).toEqual([
    { secretRef: { name: 'a' } },
    { secretRef: { name: 'b' } },
  ]);
});

test('hostile text stays text in the manifest and the Dockerfile', async () => {
  const { deploy, write, read } = deployable({ name: 'x\nRUN evil: "', devDependencies: { tsx: '4"]\nRUN evil' } });
  const module = '--x "$(HOME)"\nRUN evil #.ts';
  write(module, '');
  const given = Object.fromEntries(HOSTILE.map((value, at) => [`V${at}`, value]));
  const { objects, workload, container, env } = await deploy(
    ...Object.entries(given).flatMap(([name, value]) => ['--env', `${name}=${value}`]),
    '--',
    module,
  );
  expect(objects).toHaveLength(1);
  expect(workload.metadata.name).toBe('x-run-evil');
  expect(env).toMatchObject(given);
  const command = ['node', '--import', 'tsx', `./${module}`];
  expect(container.command.map(expanded)).toEqual(command);
  expect(read('Dockerfile')).not.toMatch(/^RUN evil/m);
  expect(JSON.parse(/^CMD (.*)$/m.exec(read('Dockerfile'))[1])).toEqual(command);
});

test('a name that is derived fits a CronJob, and stays apart from its like', async () => {
  const { deploy } = deployable();
  const names = [];
  for (const pipeline of [`${'Long_'.repeat(20)}1`, `${'Long_'.repeat(20)}2`, '倉庫'])
    names.push((await deploy('--pipeline', pipeline)).result.name);
  expect(new Set(names).size).toBe(3);
  for (const name of names) expect(name).toMatch(/^[a-z0-9][a-z0-9-]{0,50}[a-z0-9]$/);
});

test('bad input is refused, with nothing written and no secret repeated', async () => {
  const { attempt, folder } = deployable();
  const cases: [string[], RegExp][] = [
    [['--name', 'n'.repeat(53)], /CronJob is at most 52 .* Try --name n{45}-\w{6}\./],
    [['--name', 'My Shop', '--workers', '2'], /Deployment is at most 63 .* Try --name my-shop\./],
    [['--schedule', '0 24 * * *'], /hour \(0-23\)/],
    [['--time-zone', 'Mars/Base'], /Europe\/Oslo/],
    [['--schedule', '@daily', '--workers', '2'], /cannot be used with option '--workers/],
    [['--task-queue', 'q'], /Add --workers/],
    [['--memory', '415Mi'], /--memory 416Mi or more/],
    [['--storage-class', 'fast'], /Add --persistent/],
    [['--run', '123'], /No run has left a trace/],
    [['--env', 'MILLRACE_PAGE_SIZE=many'], /"pageSize" must be/],
    [['--env', 'MILLRACE_MEMORY_LIMIT=9Gi'], /Give --memory instead/],
    [['--env', 'hunter2'], /NAME=VALUE/],
    [['--env', 'TEMPORAL_API_KEY=hunter2'], /TEMPORAL_API_KEY looks like a secret/],
    [['--env', 'TEMPORAL_TLS_CLIENT_KEY_DATA=hunter2'], /looks like a secret/],
    [['--workers', '2', '--staging-url', 'sftp://me:hunter2@host/x'], /MILLRACE_STAGING_URL looks like a secret/],
    [['absent.ts'], /There is no file/],
    [['../pipeline.ts'], /is outside/],
  ];
  for (const [args, message] of cases) {
    const { status, error } = await attempt(...args);
    expect({ status, error }).toEqual({ status: 1, error: expect.stringMatching(message) });
    expect(error).not.toContain('hunter2');
  }
  expect(readdirSync(folder).sort()).toEqual(['package-lock.json', 'package.json', 'pipeline.ts']);
});

test('warns of what would stop the image', async () => {
  const { deploy, folder, read } = deployable({
    dependencies: { millrace: 'file:../millrace.tgz', near: 'file:vendor/near.tgz' },
    devDependencies: {},
  });
  rmSync(join(folder, 'package-lock.json'));
  expect((await deploy()).result.warnings).toEqual([
    expect.stringContaining('npm install tsx'),
    expect.stringContaining('millrace is installed from a path'),
    expect.stringContaining('no package-lock.json'),
  ]);
  expect(read('Dockerfile')).toContain('npm install --omit=dev');
});

test("replaces its own files, and never the user's unless forced", async () => {
  const { attempt, deploy, write, read, folder } = deployable();
  const manifest = 'k8s/shop-cronjob.yaml';
  await deploy();
  write('Dockerfile', read('Dockerfile').replaceAll('\n', '\r\n'));
  const { text } = await deploy('--memory', '2Gi');
  expect(text).toContain('memory: 2Gi');

  write('Dockerfile', `${read('Dockerfile')}RUN mine\n`);
  expect(await attempt()).toMatchObject({
    status: 1,
    error: expect.stringMatching(/Nothing was written.* Dockerfile\. Give --no-dockerfile/),
  });
  expect(read(manifest)).toBe(text);
  write(manifest, text.replace('2Gi', '3Gi'));
  expect(await attempt('--no-dockerfile')).toMatchObject({ status: 1, error: expect.stringContaining(manifest) });
  expect((await deploy('--no-dockerfile', '--output', 'other')).result.files).toEqual(['other/shop-cronjob.yaml']);
  expect(read('Dockerfile')).toContain('RUN mine');

  rmSync(join(folder, '.dockerignore'));
  mkdirSync(join(folder, 'elsewhere'));
  symlinkSync('elsewhere/target', join(folder, '.dockerignore'));
  expect((await deploy('--force')).text).toContain('memory: 1Gi');
  expect(read('Dockerfile')).not.toContain('RUN mine');
  expect(existsSync(join(folder, 'elsewhere/target'))).toBe(false);
});

test('prints help, and what to do next', async () => {
  const { cli } = deployable();
  expect((await cli('deploy', 'kubernetes', '--help')).out).toMatch(
    /Usage: millrace deploy kubernetes \[options\] \[module\][^]*--schedule[^]*--workers[^]*--scratch/,
  );
  const { out } = await cli('deploy', 'kubernetes', '--image', 'example.com/shop');
  expect(out).toMatch(
    /memory +1Gi +memoryLimit 768Mi[^]*docker push example\.com\/shop[^]*kubectl apply --filename k8s\/shop-cronjob\.yaml/,
  );
});

test('--follow writes one pod that runs the program, and is replaced only once it has stopped', async () => {
  const { deploy, attempt, write } = deployable();
  expect((await deploy('--follow')).result.warnings).toEqual([expect.stringMatching(/does not seem to call follow/)]);
  write('pipeline.ts', `await pipeline({ destination: duckdb('shop.duckdb') }).follow(shop);`);
  expect((await deploy()).result.warnings).toEqual([expect.stringMatching(/Add --follow/)]);

  const { result, workload, pod, container } = await deploy('--follow');
  expect(result).toMatchObject({ kind: 'Deployment', warnings: [] });
  expect(workload.spec).toMatchObject({ replicas: 1, strategy: { type: 'Recreate' } });
  expect(container.command.slice(-4)).toEqual(['node', '--import', 'tsx', './pipeline.ts']);
  expect(pod.volumes).toContainEqual({ name: 'data', persistentVolumeClaim: { claimName: 'shop-data' } });
  for (const other of ['--workers=2', '--schedule=@daily'])
    expect((await attempt('--follow', other)).error).toMatch(/cannot be used with/);
});
