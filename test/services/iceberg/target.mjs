import { iceberg } from 'millrace';
import { subscribe } from 'node:diagnostics_channel';
import http from 'node:http';
import { syncBuiltinESMExports } from 'node:module';
import { server } from '../support/servers.mjs';

export const destination = () => iceberg(server('seaweedfs'));

export const commitSteps = {
  'while files are staged': false,
  'before the first table': true,
  'between two tables': true,
};

export function onCommitStep(notify) {
  const isCommitToOrders = ({ method, path }) => method === 'POST' && path.endsWith('/tables/orders');
  // Node announces a request only once it has been sent, which is too late for the first of these steps.
  const { request } = http;
  http.request = (...args) => {
    const outgoing = request(...args);
    if (isCommitToOrders(outgoing)) {
      notify('before the first table');
      outgoing.once('response', () => notify('between two tables'));
    }
    return outgoing;
  };
  syncBuiltinESMExports();
  onUpload(/\/orders__items\/metadata\/snap-/, () => notify('while files are staged'));
}

function onUpload(path, listener) {
  subscribe(
    'http.client.request.start',
    ({ request }) => request.method === 'PUT' && path.test(request.path) && listener(),
  );
}
