import { beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { deployable, getEnvironment, HOSTILE, getPod } from '../../cli/deploy-support.js';
import { callApi } from '../servers/kubernetes.mjs';
import { server } from '../support/servers.mjs';

const NAMESPACE = 'restricted';
const WORKERS = ['--workers', '3', '--temporal-address', 'temporal:7233'];

const post = (path: string, body: string) => callApi(server('kubernetes'), 'POST', path, body);

/** The server parses the text itself, so this also shows how it reads the YAML. */
function dryRun(text: string) {
  const { apiVersion, kind } = parse(text);
  return post(
    `/${apiVersion === 'v1' ? 'api' : 'apis'}/${apiVersion}/namespaces/${NAMESPACE}/${kind.toLowerCase()}s?dryRun=All&fieldValidation=Strict`,
    text,
  );
}

/** Pod Security only warns of a workload. It refuses the pod that a controller would make from it. */
const podText = (workload) =>
  JSON.stringify({
    apiVersion: 'v1',
    kind: 'Pod',
    metadata: { generateName: `${workload.metadata.name}-` },
    spec: getPod(workload).spec,
  });

beforeAll(async () => {
  const labels = {
    'pod-security.kubernetes.io/enforce': 'restricted',
    'pod-security.kubernetes.io/warn': 'restricted',
  };
  expect(await post('/api/v1/namespaces', JSON.stringify({ metadata: { name: NAMESPACE, labels } }))).toMatchObject({
    status: 201,
  });
  for (const name of ['default', 'loader'])
    expect(
      await post(`/api/v1/namespaces/${NAMESPACE}/serviceaccounts`, JSON.stringify({ metadata: { name } })),
    ).toMatchObject({ status: 201 });
});

const ALL_OPTIONS = [
  '--namespace',
  NAMESPACE,
  '--image',
  'registry.example.com:5000/data/shop:1.2',
  '--secret',
  'shop.keys',
  '--secret',
  '123',
  '--service-account',
  'loader',
  '--cpu',
  '250m',
  '--memory',
  '1.5Gi',
  '--scratch',
  '500M',
  '--persistent',
  '--storage-class',
  'on',
];

test.each([
  ['a CronJob', [], ['CronJob']],
  [
    'a CronJob with every option and the longest name',
    [
      ...ALL_OPTIONS,
      '--name',
      'n'.repeat(52),
      '--data',
      '1Gi',
      '--schedule',
      '*/15 1-5,23 ? jan-DEC mon',
      '--time-zone',
      'europe/oslo',
    ],
    ['PersistentVolumeClaim', 'PersistentVolumeClaim', 'CronJob'],
  ],
  ['a CronJob whose name reads as a number', ['--name', '1e3', '--schedule', '@daily'], ['CronJob']],
  ['a follower', ['--follow'], ['Deployment']],
  [
    'a follower with every option and the longest name',
    ['--follow', ...ALL_OPTIONS, '--name', 'n'.repeat(63), '--data', '1Gi'],
    ['PersistentVolumeClaim', 'PersistentVolumeClaim', 'Deployment'],
  ],
  ['workers', WORKERS, ['Deployment']],
  [
    'workers with every option and the longest name',
    [
      ...WORKERS,
      ...ALL_OPTIONS,
      '--name',
      'n'.repeat(63),
      '--temporal-namespace',
      'data',
      '--task-queue',
      'shop',
      '--staging-url',
      's3://staging/shop',
    ],
    ['Deployment'],
  ],
])('%s: passes a strict dry run at the restricted level', async (_title, args, kinds) => {
  const { text, objects, workload } = await deployable().deploy(...args);
  expect(objects.map(({ kind }) => kind)).toEqual(kinds);
  for (const document of [...text.split(/^---\n/m), podText(workload)])
    expect(await dryRun(document)).toMatchObject({ status: 201, warnings: [] });
});

test('a pod that is sized from a trace passes, and the server reads hostile text as it was given', async () => {
  const { deploy, pipe } = deployable({ name: `@Acme/${'Very long: '.repeat(9)}` });
  await pipe.run([{ id: 1 }], { table: 'orders' });
  const given = Object.fromEntries(HOSTILE.map((value, at) => [`V${at}`, value]));
  const { text, result } = await deploy(
    ...Object.entries(given).flatMap(([name, value]) => ['--env', `${name}=${value}`]),
  );
  expect(result.runId).toEqual(expect.any(String));
  const answers = await Promise.all(text.split(/^---\n/m).map(dryRun));
  expect(answers).toMatchObject([
    { status: 201, warnings: [] },
    { status: 201, warnings: [] },
  ]);
  const [container] = getPod(JSON.parse(answers[1].body)).spec.containers;
  // The server leaves out an empty value.
  expect(getEnvironment({ env: container.env.map((each) => ({ value: '', ...each })) })).toMatchObject(given);
});

test('the same checks refuse a misspelt field, a name that is too long, a request above its limit, and root', async () => {
  const { text } = await deployable().deploy();
  const refused = (status: number, words: string) => ({ status, body: expect.stringContaining(words) });
  expect(await dryRun(text.replace('concurrencyPolicy', 'concurencyPolicy'))).toMatchObject(
    refused(400, 'unknown field'),
  );
  expect(await dryRun(text.replace('name: shop', `name: ${'n'.repeat(53)}`))).toMatchObject(
    refused(422, 'no more than 52'),
  );
  expect(await dryRun(text.replace('memory: 1Gi', 'memory: 2Gi'))).toMatchObject(
    refused(422, 'less than or equal to memory limit'),
  );
  const asRoot = text.replace('runAsUser: 1000', 'runAsUser: 0');
  expect((await dryRun(asRoot)).warnings).toEqual([expect.stringContaining('would violate PodSecurity')]);
  expect(await dryRun(podText(parse(asRoot)))).toMatchObject(refused(403, 'violates PodSecurity'));
});
