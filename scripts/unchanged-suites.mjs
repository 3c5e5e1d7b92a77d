// Prints, joined by commas, the service suites whose repeats of shared cases CI may rotate: those whose code has not
// changed. It prints none when it cannot tell, and CI then runs everything.
//
// CI has no record of what it last tested, so "changed" means touched by a commit in the 24 hours up to the newest one,
// or since the commit that CI_BASE names, or not yet committed.
import { execFileSync } from 'node:child_process';
import { readFileSync } from 'node:fs';

const WINDOW_SECONDS = 24 * 60 * 60;

/** The package behind each suite that repeats shared cases. DuckDB and Postgres are not here: they never rotate. */
const SUITE_PACKAGES = {
  clickhouse: 'destinations',
  'duckdb-async': 'destinations',
  files: 'destinations',
  iceberg: 'destinations',
  temporal: 'temporal',
};

/** No repeat depends on these. A path that is not known here, or in packages/ or a suite, counts against every suite. */
const UNRELATED = [
  /\.md$/,
  /^(?:bench|docs|examples|templates)\//,
  /^test\/(?:advice|api|budgets|cli|excel|files|incremental-files|manual|model|openapi|package|progress|report|rest|routes|rules|trace)\//,
];

const git = (...args) => execFileSync('git', args, { encoding: 'utf8', stdio: 'pipe', maxBuffer: Infinity });

function findBase() {
  if (process.env.CI_BASE) return process.env.CI_BASE;
  const newest = Number(git('log', '-1', '--format=%ct'));
  const base = git('rev-list', '-1', '--first-parent', `--min-age=${newest - WINDOW_SECONDS}`, 'HEAD').trim();
  if (!base) throw new Error('The history does not go back a day.');
  return base;
}

/** Every path that a commit touched, even if a later one undid it, since CI may have run between the two. */
function listChangedPaths() {
  const listings = [
    git('log', '-m', '-z', '--no-renames', '--name-only', '--format=', `${findBase()}..HEAD`),
    git('diff', '-z', '--no-renames', '--name-only', 'HEAD'),
    git('ls-files', '-z', '--others', '--exclude-standard'),
  ];
  return listings.flatMap((listing) => listing.split('\0')).filter(Boolean);
}

/** A package and all the workspaces that it imports, directly or not. */
function withDependencies(name) {
  const { dependencies = {} } = JSON.parse(readFileSync(`packages/${name}/package.json`, 'utf8'));
  const workspaces = Object.keys(dependencies).filter((dependency) => dependency.startsWith('@millrace/'));
  return [name, ...workspaces.flatMap((workspace) => withDependencies(workspace.split('/')[1]))];
}

function isUnchanged(suite, changedPaths) {
  // The destination suite's own cases are in `testing`, but what that package imports is tested on DuckDB and Postgres.
  const packages = [...withDependencies(SUITE_PACKAGES[suite]), 'testing'];
  return changedPaths.every((path) => {
    const [top, second, third] = path.split('/');
    if (UNRELATED.some((pattern) => pattern.test(path))) return true;
    if (top === 'packages') return !packages.includes(second);
    return top === 'test' && second === 'services' && third !== suite && Object.hasOwn(SUITE_PACKAGES, third);
  });
}

try {
  const changedPaths = listChangedPaths();
  const unchanged = Object.keys(SUITE_PACKAGES).filter((suite) => isUnchanged(suite, changedPaths));
  console.log(unchanged.join(','));
} catch (error) {
  console.error(`Cannot tell what changed, so nothing rotates. ${error.message}`);
}
