import { BaseSequencer, type TestSpecification } from 'vitest/node';

const LONG = /\/(?:convergence|crash|crashes|fleet|git|lifetime|model|suite|tarball)\.test\.ts$/;

/**
 * Starts a project's long files first, so that no core idles at the end. In a fresh clone, Vitest would go by the
 * files' sizes, and most of the long ones are a few lines that call shared cases.
 */
export class LongestFirst extends BaseSequencer {
  override async sort(files: TestSpecification[]): Promise<TestSpecification[]> {
    const sorted = await super.sort(files);
    // A process is reused only while the next file is of the same project, so each project's files stay together.
    const projects = [...new Set(sorted.map(({ project }) => project))];
    const rank = ({ project, moduleId }: TestSpecification) =>
      2 * projects.indexOf(project) + Number(!LONG.test(moduleId));
    return sorted.sort((a, b) => rank(a) - rank(b));
  }
}
