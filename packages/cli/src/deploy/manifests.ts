import { quantity } from '../trace/format.js';
import type { Environment } from './environment.js';
import { APP, runCommand, USER_ID, workerCommand } from './image.js';
import type { Kind } from './names.js';
import type { DeployOptions } from './options.js';
import type { Project } from './project.js';
import { TMP_BYTES, type Sizing } from './sizing.js';

const MOUNTS = { scratch: '/scratch', tmp: '/tmp', data: '/data' };
/** What the pipeline reads by a relative path is then still found, and what it makes stays on the volume. It replaces no file. */
const LINK_PROJECT = `for path in ${APP}/*; do [ -e "\${path##*/}" ] || ln -s "$path" .; done; exec "$@"`;

export interface Workload {
  readonly kind: Kind;
  readonly name: string;
  readonly image: string;
  readonly project: Project;
  readonly sizing: Sizing;
  readonly environment: Environment;
  readonly dataBytes: number | undefined;
  readonly options: DeployOptions;
}

/** Kubernetes would replace `$(NAME)` in a command or a value, and makes one `$` of two. */
const literal = (text: string): string => text.replaceAll('$', '$$$$');

/** The component keeps a Deployment from selecting the pods of a CronJob with the same name. */
const labelsOf = ({ name, kind }: Workload): object => ({
  'app.kubernetes.io/name': name,
  'app.kubernetes.io/component': kind === 'CronJob' ? 'run' : 'worker',
});

const metadataOf = (workload: Workload, name: string): object => ({
  name,
  namespace: workload.options.namespace,
  labels: labelsOf(workload),
});

const claimSpec = (bytes: number, { storageClass }: DeployOptions): object => ({
  accessModes: ['ReadWriteOnce'],
  storageClassName: storageClass,
  resources: { requests: { storage: quantity(bytes) } },
});

/** The volumes that outlast a pod, with their sizes. */
function claimsOf({ kind, sizing, dataBytes, options }: Workload): Map<string, number> {
  const claims = new Map<string, number>();
  if (options.persistent && kind === 'CronJob') claims.set('scratch', sizing.scratchBytes);
  if (dataBytes !== undefined) claims.set('data', dataBytes);
  return claims;
}

function volumesOf(workload: Workload): { name: string }[] {
  const { name, kind, sizing, options } = workload;
  const emptyDir = (bytes: number): object => ({ emptyDir: { sizeLimit: quantity(bytes) } });
  const claimed = [...claimsOf(workload).keys()].map((volume) => ({
    name: volume,
    persistentVolumeClaim: { claimName: `${name}-${volume}` },
  }));
  // Workers must not share a working folder, so each pod gets a claim of its own.
  const ownClaim = { ephemeral: { volumeClaimTemplate: { spec: claimSpec(sizing.scratchBytes, options) } } };
  const scratch =
    options.persistent && kind === 'CronJob'
      ? []
      : [{ name: 'scratch', ...(options.persistent ? ownClaim : emptyDir(sizing.scratchBytes)) }];
  return [...scratch, ...claimed, { name: 'tmp', ...emptyDir(TMP_BYTES) }];
}

function environmentOf({ sizing: { budgets }, environment, dataBytes, project }: Workload): Environment {
  return {
    MILLRACE_WORK_DIR: MOUNTS.scratch,
    MILLRACE_CPU_LIMIT: String(budgets.cpuLimit),
    MILLRACE_MEMORY_LIMIT: quantity(budgets.memoryLimit),
    MILLRACE_STORAGE_LIMIT: quantity(budgets.storageLimit),
    // Found through a link, it would cover none of the project's files.
    ...(dataBytes !== undefined &&
      project.isTypeScript &&
      project.hasTsconfig && { TSX_TSCONFIG_PATH: `${APP}/tsconfig.json` }),
    ...environment,
  };
}

function containerOf(workload: Workload): object {
  const { kind, name, image, project, sizing, dataBytes, options } = workload;
  const command = (kind === 'CronJob' ? runCommand(project) : workerCommand(project)).map(literal);
  const bytes = { memory: quantity(sizing.memoryBytes), 'ephemeral-storage': quantity(sizing.ephemeralStorageBytes) };
  return {
    name: 'millrace',
    image,
    ...(dataBytes === undefined
      ? { workingDir: APP, command }
      : { workingDir: MOUNTS.data, command: ['sh', '-c', LINK_PROJECT, 'sh', ...command] }),
    env: Object.entries(environmentOf(workload)).map(([variable, value]) => ({
      name: variable,
      value: literal(value),
    })),
    envFrom: options.secret?.map((secret) => ({ secretRef: { name: secret } })) ?? [
      { secretRef: { name, optional: true } },
    ],
    resources: {
      requests: { cpu: String(sizing.cpuRequest), ...bytes },
      limits: { cpu: String(sizing.cpuLimit), ...bytes },
    },
    securityContext: { allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: { drop: ['ALL'] } },
    volumeMounts: volumesOf(workload).map((volume) => ({
      name: volume.name,
      mountPath: MOUNTS[volume.name as keyof typeof MOUNTS],
    })),
  };
}

function podOf(workload: Workload): object {
  return {
    metadata: { labels: labelsOf(workload) },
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
      containers: [containerOf(workload)],
      volumes: volumesOf(workload),
    },
  };
}

function cronJobOf(workload: Workload): object {
  const { schedule, timeZone } = workload.options;
  // A repeat of the whole job would add the rows of an `append` without a cursor again, so a failed run waits for the next.
  const jobTemplate = { spec: { backoffLimit: 0, template: podOf(workload) } };
  const spec = {
    schedule,
    timeZone,
    concurrencyPolicy: 'Forbid',
    startingDeadlineSeconds: 300,
    failedJobsHistoryLimit: 3,
    jobTemplate,
  };
  return { apiVersion: 'batch/v1', kind: 'CronJob', metadata: metadataOf(workload, workload.name), spec };
}

function deploymentOf(workload: Workload): object {
  const spec = {
    replicas: workload.options.workers,
    selector: { matchLabels: labelsOf(workload) },
    template: podOf(workload),
  };
  return { apiVersion: 'apps/v1', kind: 'Deployment', metadata: metadataOf(workload, workload.name), spec };
}

export function manifestsOf(workload: Workload): object[] {
  const claims = [...claimsOf(workload)].map(([volume, bytes]) => ({
    apiVersion: 'v1',
    kind: 'PersistentVolumeClaim',
    metadata: metadataOf(workload, `${workload.name}-${volume}`),
    spec: claimSpec(bytes, workload.options),
  }));
  return [...claims, workload.kind === 'CronJob' ? cronJobOf(workload) : deploymentOf(workload)];
}
