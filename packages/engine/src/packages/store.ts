import { checkFormatVersion, errorMessage, PipelineError, renameWhenFree, systemErrorCode } from '@millrace/core';
import { createHash } from 'node:crypto';
import { mkdir, readdir, readFile, rm, writeFile } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { PACKAGE_FORMAT_VERSION, type Manifest } from './manifest.js';

/** A package's state is the folder that it is in. Whatever is in `extracting` when a run starts is debris. */
export type PackageStatus = 'extracting' | 'extracted' | 'normalized' | 'failed';

export interface LoadPackage {
  readonly loadId: string;
  readonly status: PackageStatus;
  readonly folder: string;
}

export interface SealedPackage extends LoadPackage {
  readonly manifest: Manifest;
}

/** Which pipeline a folder of packages belongs to. */
export interface PipelineIdentity {
  readonly name: string;
  readonly destination: string;
  readonly dataset?: string;
}

const MANIFEST = 'manifest.json';
const IDENTITY = 'pipeline.json';
const FAILURE = 'error.txt';
const LOAD_ID = /^\d{8}T\d{9}-[0-9a-f]+$/;

async function unlessMissing<Value>(pending: Promise<Value>): Promise<Value | undefined> {
  try {
    return await pending;
  } catch (error) {
    if (systemErrorCode(error) === 'ENOENT') return undefined;
    throw error;
  }
}

async function writeAtomically(path: string, text: string): Promise<void> {
  await writeFile(`${path}.new`, text);
  await renameWhenFree(`${path}.new`, path);
}

/** The pipelines that have used a working folder. */
export async function listPipelines(workDir: string): Promise<PipelineIdentity[]> {
  const entries = (await unlessMissing(readdir(workDir, { withFileTypes: true }))) ?? [];
  const folders = entries.filter((entry) => entry.isDirectory());
  const texts = await Promise.all(
    folders.map(({ name }) => unlessMissing(readFile(join(workDir, name, IDENTITY), 'utf8'))),
  );
  return texts.flatMap((text) => {
    if (text === undefined) return [];
    const { formatVersion, ...identity } = JSON.parse(text) as PipelineIdentity & { formatVersion: number };
    checkFormatVersion(`The working folder ${resolve(workDir)}`, formatVersion, PACKAGE_FORMAT_VERSION);
    return identity;
  });
}

/** The load packages of one pipeline. Change them only while holding the pipeline's lock. */
export class PackageStore {
  readonly folder: string;

  constructor(
    workDir: string,
    private readonly identity: PipelineIdentity,
  ) {
    // The hash keeps a package from loading into another destination. The name is cleaned so that it stays in the
    // folder.
    const hash = createHash('sha256')
      .update(JSON.stringify([identity.name, identity.destination, identity.dataset]))
      .digest('hex');
    const safeName = identity.name.replace(/[^\w-]+/g, '_').slice(0, 60);
    this.folder = resolve(workDir, `${safeName}-${hash.slice(0, 12)}`);
  }

  /** The folder for files that do not outlive a run. */
  get scratchFolder(): string {
    return join(this.folder, 'temporary');
  }

  /** Deletes what an interrupted run left behind, and records which pipeline the folder belongs to. */
  async prepare(): Promise<void> {
    for (const debris of [join(this.folder, 'extracting'), this.scratchFolder])
      await rm(debris, { recursive: true, force: true });
    await mkdir(this.scratchFolder, { recursive: true });
    await writeAtomically(
      join(this.folder, IDENTITY),
      JSON.stringify({ formatVersion: PACKAGE_FORMAT_VERSION, ...this.identity }),
    );
  }

  async create(loadId: string): Promise<LoadPackage> {
    const created = this.at('extracting', loadId);
    await mkdir(created.folder, { recursive: true });
    return created;
  }

  /** Lists the packages in these states, oldest first. */
  async list(...statuses: PackageStatus[]): Promise<LoadPackage[]> {
    const found = await Promise.all(
      statuses.map(async (status) => {
        const names = (await unlessMissing(readdir(join(this.folder, status)))) ?? [];
        return names.filter((name) => LOAD_ID.test(name)).map((name) => this.at(status, name));
      }),
    );
    return found.flat().sort((a, b) => (a.loadId < b.loadId ? -1 : 1));
  }

  async read(found: LoadPackage): Promise<SealedPackage> {
    let manifest: Manifest;
    try {
      manifest = JSON.parse(await readFile(join(found.folder, MANIFEST), 'utf8')) as Manifest;
    } catch (error) {
      throw new PipelineError(
        'PACKAGE_UNUSABLE',
        `The manifest of load ${found.loadId} cannot be read: ${errorMessage(error)}.`,
        { cause: error },
      );
    }
    checkFormatVersion(`The load package ${found.folder}`, manifest.formatVersion, PACKAGE_FORMAT_VERSION);
    return { ...found, manifest };
  }

  /** Ends a stage: writes the manifest, then moves the package on in one rename. */
  async seal(from: LoadPackage, manifest: Manifest, status: PackageStatus): Promise<SealedPackage> {
    await writeAtomically(join(from.folder, MANIFEST), JSON.stringify(manifest));
    return { ...(await this.move(from, status)), manifest };
  }

  async move(from: LoadPackage, status: PackageStatus): Promise<LoadPackage> {
    const to = this.at(status, from.loadId);
    await mkdir(join(this.folder, status), { recursive: true });
    await renameWhenFree(from.folder, to.folder);
    return to;
  }

  /** Moves a package to `failed`, with the reason in a file beside it. */
  async setAside(from: LoadPackage, reason: string): Promise<void> {
    await writeFile(join(from.folder, FAILURE), reason);
    if (from.status !== 'failed') await this.move(from, 'failed');
  }

  readFailure(found: LoadPackage): Promise<string | undefined> {
    return unlessMissing(readFile(join(found.folder, FAILURE), 'utf8'));
  }

  /**
   * Deletes a package. It moves to `extracting` first, so that a crash cannot leave half of one where a whole one is
   * expected.
   */
  async remove(found: LoadPackage): Promise<void> {
    const removed = found.status === 'extracting' ? found : await this.move(found, 'extracting');
    await rm(removed.folder, { recursive: true, force: true });
  }

  private at(status: PackageStatus, loadId: string): LoadPackage {
    return { loadId, status, folder: join(this.folder, status, loadId) };
  }
}
