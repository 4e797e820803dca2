# deploy/image/build makes root.tar: egressd, its libraries, the roots for origins and a state folder.
FROM scratch
ADD root.tar /
ENV XDG_STATE_HOME=/var/lib
USER 65532:65532
ENTRYPOINT ["egressd"]
CMD ["serve"]
