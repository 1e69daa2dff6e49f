# From the repository's root: docker build -f deploy/Dockerfile -t signaldb-evals .
# Another base needs a bundle of certificate authorities too, for sslmode=verify-full.
ARG PYTHON_IMAGE=python:3.11-slim

FROM ${PYTHON_IMAGE} AS build
WORKDIR /src
COPY . .
RUN python -m venv /opt/signaldb \
 && /opt/signaldb/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${PYTHON_IMAGE}
# A new volume takes this folder's owner. Group 0 may write too, for platforms that choose the user.
RUN useradd --uid 10001 --user-group --no-create-home --home-dir /tmp signaldb \
 && install -d -o 10001 -g 0 -m 0770 /var/lib/signaldb
COPY --from=build /opt/signaldb /opt/signaldb
ENV PATH=/opt/signaldb/bin:$PATH \
    SIGNALDB_HOST=0.0.0.0 \
    SIGNALDB_DATA_DIR=/var/lib/signaldb
USER 10001:10001
VOLUME /var/lib/signaldb
EXPOSE 3000 4317 4318
ENTRYPOINT ["signaldb"]
CMD ["serve"]
