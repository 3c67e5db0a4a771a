# podman build --tag registry.example.com/certlet:0.1.0 .
# test/lab/image lays out the lab's image in the same way: keep the two alike.
ARG NODE_IMAGE=docker.io/library/node:22-bookworm-slim

FROM ${NODE_IMAGE} AS build
WORKDIR /src
COPY package.json package-lock.json .npmrc ./
RUN npm ci --ignore-scripts
COPY . .
RUN npm run build && npm pack --ignore-scripts && mkdir /opt/certlet \
    && tar -xzf certlet-*.tgz -C /opt/certlet --strip-components=1

# Its sh and tar are how a cluster folder gets onto the enrollment service's volume.
FROM ${NODE_IMAGE}
COPY --from=build /opt/certlet /opt/certlet
RUN ln -s /opt/certlet/bin/run.js /usr/local/bin/certlet
USER 65532:65532
ENTRYPOINT ["certlet"]
