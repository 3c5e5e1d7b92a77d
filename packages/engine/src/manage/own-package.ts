// A load that a command makes without the user's program.
import { PackageFiles } from '../extract/output/package-files.js';
import { PackageOutput } from '../extract/output/package-output.js';
import { StorageRoom } from '../extract/output/storage-room.js';
import { askDestination, readCatalog } from '../compare/reread.js';
import { newLoadId, OWN_SOURCE } from '../packages/load-id.js';
import { PACKAGE_FORMAT_VERSION, type Manifest } from '../packages/manifest.js';
import type { Session } from '../run/session.js';
import { finishPackages } from '../run/stages.js';

/** `fill` writes the package, and gives the states that commit with it. */
export async function loadOwnPackage(
  resource: string,
  session: Session,
  fill: (output: PackageOutput) => Promise<Manifest['states']>,
): Promise<void> {
  const { store, recorder, settings, abilities, meter, client } = session;
  const [latest] = await askDestination(session, () => client.readLoads({ limit: 1 }));
  const loadId = newLoadId(latest?.loadId);
  const catalog = await readCatalog(session);
  const draft = await store.create(loadId);
  const files = new PackageFiles(draft.folder, meter, settings);
  const context = { settings, abilities, catalog, refresh: false, warn: recorder.warn.bind(recorder) };
  const output = new PackageOutput(files, new StorageRoom(loadId, files, session, true), context);
  // If this fails, the next run sweeps up the draft.
  const states = await fill(output);
  const manifest: Manifest = {
    formatVersion: PACKAGE_FORMAT_VERSION,
    loadId,
    place: client.place,
    source: OWN_SOURCE,
    resource,
    resources: { [resource]: {} },
    writes: await output.finish(),
    states,
  };
  await finishPackages([await store.seal(draft, manifest, 'extracted')], ['normalize', 'load'], session);
}
