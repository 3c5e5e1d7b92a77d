import { formatQuantity } from '../trace/format.js';
import type { Environment } from './environment.js';
import { APP_FOLDER, runCommand, USER_ID, workerCommand } from './image.js';
import type { WorkloadKind, WorkloadRole } from './names.js';
import type { DeployOptions } from './options.js';
import type { Project } from './project.js';
import { TMP_BYTES, type PodSizing } from './sizing.js';

const MOUNTS = { scratch: '/scratch', tmp: '/tmp', data: '/data' };
/**
 * A script that links the project's files into the data volume, replacing no file, and then runs the command. The
 * pipeline still finds what it reads by a relative path, and what it writes stays on the volume.
 */
const LINK_PROJECT = `for path in ${APP_FOLDER}/*; do [ -e "\${path##*/}" ] || ln -s "$path" .; done; exec "$@"`;

export interface Workload {
  readonly kind: WorkloadKind;
  readonly role: WorkloadRole;
  readonly name: string;
  readonly image: string;
  readonly project: Project;
  readonly sizing: PodSizing;
  readonly environment: Environment;
  readonly dataBytes: number | undefined;
  readonly options: DeployOptions;
}

/** Kubernetes would replace `$(NAME)` in a command or a value, and makes one `$` of two. */
const escapeDollars = (text: string): string => text.replaceAll('$', '$$$$');

/** The component keeps a Deployment from selecting the pods of a CronJob with the same name. */
const buildLabels = ({ name, role }: Workload): object => ({
  'app.kubernetes.io/name': name,
  'app.kubernetes.io/component': role,
});

const buildMetadata = (workload: Workload, name: string): object => ({
  name,
  namespace: workload.options.namespace,
  labels: buildLabels(workload),
});

const buildClaimSpec = (bytes: number, { storageClass }: DeployOptions): object => ({
  accessModes: ['ReadWriteOnce'],
  storageClassName: storageClass,
  resources: { requests: { storage: formatQuantity(bytes) } },
});

/** The volumes that outlast a pod, with their sizes. */
function listClaims({ role, sizing, dataBytes, options }: Workload): Map<string, number> {
  const claims = new Map<string, number>();
  if (options.persistent && role !== 'worker') claims.set('scratch', sizing.scratchBytes);
  if (dataBytes !== undefined) claims.set('data', dataBytes);
  return claims;
}

function buildVolumes(workload: Workload): { name: string }[] {
  const { name, role, sizing, options } = workload;
  const emptyDir = (bytes: number): object => ({ emptyDir: { sizeLimit: formatQuantity(bytes) } });
  const claimed = [...listClaims(workload).keys()].map((volume) => ({
    name: volume,
    persistentVolumeClaim: { claimName: `${name}-${volume}` },
  }));
  // Workers must not share a working folder, so each pod gets a claim of its own.
  const ownClaim = { ephemeral: { volumeClaimTemplate: { spec: buildClaimSpec(sizing.scratchBytes, options) } } };
  const scratch = { name: 'scratch', ...(options.persistent ? ownClaim : emptyDir(sizing.scratchBytes)) };
  const tmp = { name: 'tmp', ...emptyDir(TMP_BYTES) };
  const isScratchClaimed = options.persistent && role !== 'worker';
  return isScratchClaimed ? [...claimed, tmp] : [scratch, ...claimed, tmp];
}

function buildEnvironment({ sizing: { budgets }, environment, dataBytes, project }: Workload): Environment {
  return {
    MILLRACE_WORK_DIR: MOUNTS.scratch,
    MILLRACE_CPU_LIMIT: String(budgets.cpuLimit),
    MILLRACE_MEMORY_LIMIT: formatQuantity(budgets.memoryLimit),
    MILLRACE_STORAGE_LIMIT: formatQuantity(budgets.storageLimit),
    // If tsx found tsconfig.json through a link, it would cover none of the project's files.
    ...(dataBytes !== undefined &&
      project.isTypeScript &&
      project.hasTsconfig && { TSX_TSCONFIG_PATH: `${APP_FOLDER}/tsconfig.json` }),
    ...environment,
  };
}

function buildContainer(workload: Workload): object {
  const { role, name, image, project, sizing, dataBytes, options } = workload;
  const command = (role === 'worker' ? workerCommand(project) : runCommand(project)).map(escapeDollars);
  const bytes = {
    memory: formatQuantity(sizing.memoryBytes),
    'ephemeral-storage': formatQuantity(sizing.ephemeralStorageBytes),
  };
  return {
    name: 'millrace',
    image,
    ...(dataBytes === undefined
      ? { workingDir: APP_FOLDER, command }
      : { workingDir: MOUNTS.data, command: ['sh', '-c', LINK_PROJECT, 'sh', ...command] }),
    env: Object.entries(buildEnvironment(workload)).map(([variable, value]) => ({
      name: variable,
      value: escapeDollars(value),
    })),
    envFrom: options.secret?.map((secret) => ({ secretRef: { name: secret } })) ?? [
      { secretRef: { name, optional: true } },
    ],
    resources: {
      requests: { cpu: String(sizing.cpuRequest), ...bytes },
      limits: { cpu: String(sizing.cpuLimit), ...bytes },
    },
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
    volumeMounts: buildVolumes(workload).map((volume) => ({
      name: volume.name,
      mountPath: MOUNTS[volume.name as keyof typeof MOUNTS],
    })),
  };
}

function buildPod(workload: Workload): object {
  return {
    metadata: { labels: buildLabels(workload) },
    spec: {
      restartPolicy: workload.kind === 'CronJob' ? 'Never' : 'Always',
      serviceAccountName: workload.options.serviceAccount,
      automountServiceAccountToken: false,
      // A Service named "temporal" or "millrace" would otherwise add variables with those prefixes.
      enableServiceLinks: false,
      terminationGracePeriodSeconds: 60,
      securityContext: {
        runAsNonRoot: true,
        runAsUser: USER_ID,
        runAsGroup: USER_ID,
        fsGroup: USER_ID,
        seccompProfile: { type: 'RuntimeDefault' },
      },
      containers: [buildContainer(workload)],
      volumes: buildVolumes(workload),
    },
  };
}

function buildCronJob(workload: Workload): object {
  const { schedule, timeZone, deadline } = workload.options;
  // A failed job is not retried, since a retry would load the rows of an `append` without a cursor again.
  // Without a deadline, a pod that hangs or cannot pull its image would keep every later run from starting.
  const jobTemplate = { spec: { backoffLimit: 0, activeDeadlineSeconds: deadline, template: buildPod(workload) } };
  const spec = {
    schedule,
    timeZone,
    concurrencyPolicy: 'Forbid',
    startingDeadlineSeconds: 300,
    failedJobsHistoryLimit: 3,
    jobTemplate,
  };
  return { apiVersion: 'batch/v1', kind: 'CronJob', metadata: buildMetadata(workload, workload.name), spec };
}

function buildDeployment(workload: Workload): object {
  // A rolling update would start a second pod while the first has the pipeline's lock and its volumes.
  const follower = { replicas: 1, strategy: { type: 'Recreate' } };
  const spec = {
    ...(workload.role === 'follow' ? follower : { replicas: workload.options.workers }),
    selector: { matchLabels: buildLabels(workload) },
    template: buildPod(workload),
  };
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: buildMetadata(workload, workload.name), spec };
}

export function buildManifests(workload: Workload): object[] {
  const claims = [...listClaims(workload)].map(([volume, bytes]) => ({
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: buildMetadata(workload, `${workload.name}-${volume}`),
    spec: buildClaimSpec(bytes, workload.options),
  }));
  return [...claims, workload.kind === 'CronJob' ? buildCronJob(workload) : buildDeployment(workload)];
}
