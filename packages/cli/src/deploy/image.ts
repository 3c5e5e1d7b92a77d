import { toJson } from '../output/json.js';
import type { Project } from './project.js';

export const APP_FOLDER = '/app';
/** The user `node` of the base image. Kubernetes can tell only from a number that it is not root. */
export const USER_ID = 1000;

const IGNORED = [
  '# Secrets reach the pod from a Kubernetes Secret, never from the image.',
  '**/.env',
  '**/.env.*',
  '**/*.env',
  '**/.envrc',
  '**/.npmrc',
  '**/.ssh',
  '**/.aws',
  '',
  '**/.git',
  '**/node_modules',
  '**/.millrace',
  '**/*.duckdb',
  '**/*.duckdb.*',
  'Dockerfile',
  '.dockerignore',
];

/** Node itself is the first process, so that SIGTERM reaches the run. */
export const runCommand = ({ module, isTypeScript }: Project): string[] => [
  'node',
  ...(isTypeScript ? ['--import', 'tsx'] : []),
  module,
];

export const workerCommand = ({ module }: Project): string[] => [
  'node',
  'node_modules/millrace/dist/cli.js',
  'worker',
  module,
];

/** Docker's exec form is JSON, which no shell interprets. */
const execForm = (words: readonly string[]): string => `[${words.map((word) => toJson(word)).join(', ')}]`;

/** Steps that move the devDependencies that the pod needs to `dependencies`, so that the install keeps them. */
function promotionSteps({ neededDevDependencies }: Project): string[] {
  const entries = Object.entries(neededDevDependencies);
  if (entries.length === 0) return [];
  const additions = entries.map(([name, specifier]) => `dependencies.${name}=${specifier}`);
  const deletions = entries.map(([name]) => `devDependencies.${name}`);
  return [
    '# The pod needs these, in the versions of the lockfile.',
    `RUN ${execForm(['npm', 'pkg', 'set', ...additions])}`,
    `RUN ${execForm(['npm', 'pkg', 'delete', ...deletions])}`,
  ];
}

export function dockerfile(project: Project): string {
  const node = `node:${process.versions.node.split('.')[0]}`;
  const mounts = '--mount=type=secret,id=npmrc,target=/root/.npmrc --mount=type=cache,target=/root/.npm';
  const install = project.hasLockfile ? 'ci' : 'install';
  return `# The full image has git and a compiler, which some packages need to install.
FROM ${node} AS build
WORKDIR ${APP_FOLDER}
${['COPY . .', ...promotionSteps(project)].join('\n')}
# For a private registry, build with: --secret id=npmrc,src=.npmrc
RUN ${mounts} npm ${install} --omit=dev --no-audit --no-fund

# Debian and not Alpine, since the native modules need glibc.
FROM ${node}-slim
ENV NODE_ENV=production
WORKDIR ${APP_FOLDER}
# The slim image has no root certificates, and Temporal does not use those of Node.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build ${APP_FOLDER}/node_modules node_modules
COPY --chown=${USER_ID}:${USER_ID} . .
USER ${USER_ID}:${USER_ID}
CMD ${execForm(runCommand(project))}
`;
}

/** `paths` are ignored as well as the usual ones. */
export function dockerignore(paths: readonly string[]): string {
  // A character that could mean something in a pattern is matched by `?`.
  const patterns = paths.map((path) => path.replace(/[^\w./-]/gu, '?'));
  return `${[...IGNORED, ...patterns].join('\n')}\n`;
}
