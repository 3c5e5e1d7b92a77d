import { iceberg } from 'millrace';
import { subscribe } from 'node:diagnostics_channel';
import { server } from '../support/servers.mjs';

export const destination = () => iceberg(server('seaweedfs'));

export const commitSteps = {
  'while files are staged': false,
  'before the first table': true,
  'between two tables': true,
};

export function onCommitStep(notify) {
  const { fetch } = globalThis;
  globalThis.fetch = async (url, init) => {
    const table = init.method === 'POST' ? /\/tables\/(\w+)$/.exec(url)?.[1] : undefined;
    if (table === 'orders') notify('before the first table');
    const response = await fetch(url, init);
    if (table === 'orders') notify('between two tables');
    return response;
  };
  onUpload(/\/orders__items\/metadata\/snap-/, () => notify('while files are staged'));
}

function onUpload(path, listener) {
  subscribe(
    'http.client.request.start',
    ({ request }) => request.method === 'PUT' && path.test(request.path) && listener(),
  );
}
