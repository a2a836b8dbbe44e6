"""Maven and Gradle, made to run every test. Their reports are JUnit XML in the tree."""

from berbench.grading.runners.protocol import Runner

# Told to ignore failures, Maven goes on to the next module. Its exit code is then put right.
_MAVEN = """#!/bin/sh
program=$1
shift
[ -d "${BERBENCH_REPORTS-}" ] || exec "$program" "$@"
case " $* " in *maven.test.failure.ignore*) exec "$program" "$@" ;; esac
log=$(mktemp "$BERBENCH_REPORTS/XXXXXX") || exit
{
    "$program" "$@" -Dmaven.test.failure.ignore=true -Dsurefire.skipAfterFailureCount=0 \\
        -Djacoco.haltOnFailure=false
    echo $? >"$log.code"
} | tee "$log"
read -r code <"$log.code"
failures='There (are|were) test failures|There was (a timeout|an error) .*fork|forked VM terminated'
if [ "$code" = 0 ] && grep -qE "ERROR.*($failures)" "$log"; then exit 1; fi
exit "${code:-1}"
"""
_MAVEN_STAND_IN = """#!/bin/sh
plain= IFS=:
set -f
for folder in $PATH; do
    [ "$folder" = "${0%/*}" ] || plain=$plain:$folder
done
PATH=${plain#:} exec "${0%/*}/../maven" mvn "$@"
"""
_GRADLE_INIT = """\
if (System.getenv("BERBENCH_REPORTS")) {
    gradle.startParameter.continueOnFailure = true
    gradle.taskGraph.whenReady { graph ->
        graph.allTasks.each { task ->
            if (task instanceof Test && task.hasProperty("failFast")) task.failFast = false
            if (task.class.name.contains("JacocoCoverageVerification")) task.enabled = false
        }
    }
}
"""
# Gradle reads its home's init.d however it is started. Only bash lets a function be `./mvnw`.
_BEFORE = """
if command -v mvn >/dev/null; then export PATH="$BERBENCH_RUNNERS/java/bin:$PATH"; fi
case ${BASH_VERSION-}:${SHELLOPTS-} in :* | *posix*) ;; *)
    eval './mvnw() { "$BERBENCH_RUNNERS/java/maven" ./mvnw "$@"; }' ;;
esac
_init=${GRADLE_USER_HOME:-$HOME/.gradle}/init.d
{ mkdir -p "$_init" && cat "$BERBENCH_RUNNERS/java/init.gradle" >"$_init/berbench.gradle"; } \\
    2>/dev/null
"""

RUNNER = Runner(
    {},
    ("pom.xml", ".gradle", ".gradle.kts"),
    {"java/maven": _MAVEN, "java/bin/mvn": _MAVEN_STAND_IN, "java/init.gradle": _GRADLE_INIT},
    before=_BEFORE,
)
